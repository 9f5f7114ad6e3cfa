"""The programs that run a session's cells, inside the workspace.

Each reads cells from the first pipe in $CELL_PIPES, as lines of JSON: `{code, cwd, env}`. An empty
line comes with each SIGINT. On the second pipe it writes a line once it is ready, and then one
for each cell: `{exit_code, exception}`.
"""
