"""Harnesses: code that is sent into a sandbox around a solution."""
