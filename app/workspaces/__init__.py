"""Persistent sandboxes: exec, files, shell and bridges."""
