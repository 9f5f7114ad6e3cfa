"""Canary runs and checks, and the report that probes read."""
