"""Paid calls amid crashes and faults, judged from outside. docs/chaos.md has the method."""
