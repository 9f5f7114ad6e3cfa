"""Keeps programs that were written against the first release's modules working.

aliases.py says where each released name is now. Nothing else in `app` uses this package, and only
hook.py is loaded until a program asks for a released path or name that no longer exists.
"""
