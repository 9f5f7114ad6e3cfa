"""The two ways to isolate a process tree: bubblewrap with cgroups, and Docker."""
