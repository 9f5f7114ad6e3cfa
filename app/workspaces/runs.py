"""What POST /exec does with a request: runs a command or a cell, at once or as a job."""

import functools
from typing import Any

from app.workspaces import cells, commands
from app.workspaces.console import Console
from app.workspaces.workspace import Workspace


async def run(
    workspace: Workspace, fields: dict[str, Any], console: Console | None = None
) -> dict[str, Any]:
    """`fields` fit the exec-request schema."""
    kind = cells.run if "session" in fields else commands.execute
    to_its_end = functools.partial(kind, workspace, fields)
    if fields.get("background"):
        return (await workspace.jobs.start(fields["command"], to_its_end)).describe()
    return await to_its_end(console or Console(workspace.tier.output))
