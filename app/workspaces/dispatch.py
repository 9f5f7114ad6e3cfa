"""What POST /exec does with a request: runs a command or a cell, at once or as a job."""

import functools

from app.sandbox.output import Output
from app.workspaces import cells, command_runs
from app.workspaces.process import Controls
from app.workspaces.workspace import Workspace
from tollbox.contract.commands import CommandRequest, CommandResult, JobState


async def run(
    workspace: Workspace, asked: CommandRequest, controls: Controls | None = None
) -> CommandResult | JobState:
    kind = cells.run if asked.session else command_runs.execute
    to_its_end = functools.partial(kind, workspace, asked)
    if asked.background:
        return (await workspace.jobs.start(asked.command, to_its_end)).describe()
    return await to_its_end(controls or Controls(Output(workspace.tier.output)))
