"""Paying from a prepaid account."""
