"""Builds the service: the only place that wires parts together."""
