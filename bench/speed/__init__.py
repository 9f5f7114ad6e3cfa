"""The speed benchmark: Tollbox and its baselines, taking turns in one run."""
