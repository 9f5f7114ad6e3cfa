"""Runs inside the two sandboxes of a fetch, with only the standard library."""
