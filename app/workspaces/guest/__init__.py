"""Runs inside a workspace, with only the standard library, and does there what the host asks.

It has no more rights than the programs beside it, and the host trusts nothing that it says.
"""
