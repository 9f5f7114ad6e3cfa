"""Who an API key belongs to."""
