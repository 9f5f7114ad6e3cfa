"""Benchmarks and the chaos run. They start everything that they talk to."""
