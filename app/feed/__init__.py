"""Posts and comments, each with at most one run."""
