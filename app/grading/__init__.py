"""Test cases: one program, run for many inputs and judged on the host."""
