"""The landing page, the API reference and discovery, built from what features declare."""
