"""Runs strangers' programs. Knows nothing of HTTP, money or the database."""
