"""A workspace's sessions and jobs, as tools for a model. The routes under /exec use them too."""

from signal import Signals
from typing import Annotated, Literal

from msgspec import Meta

from app.executions.request import MAX_STDIN_BYTES
from app.units import MIB
from app.workspaces.jobs import KEPT_BYTES
from app.workspaces.tools import tool
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import TooLargeError

_Offset = Annotated[int, Meta(ge=0, description="In bytes: the nextOffset of the last read.")]
_Limit = Annotated[int, Meta(ge=0, description="The most bytes to return.")]
_Wait = Annotated[float, Meta(ge=0, le=3600, description="First wait this long for it to end.")]
_Close = Annotated[bool, Meta(description="Then end its input.")]
_Signal = Literal["KILL", "TERM", "INT", "SIGKILL", "SIGTERM", "SIGINT"]


@tool(read_only=True)
async def list_sessions(workspace: Workspace) -> object:
    """Lists the sessions that execute has made."""
    return {"sessions": await workspace.interpreters.describe()}


@tool()
async def reset_session(workspace: Workspace, session: str) -> object:
    """Ends a session's interpreter. The next cell with its name starts with no variables."""
    await workspace.interpreters.reset(session)
    return {"success": True, "session": session}


@tool(read_only=True)
async def list_jobs(workspace: Workspace) -> object:
    """Lists the background jobs that execute has started, with their status."""
    return {"jobs": workspace.jobs.describe()}


@tool(read_only=True)
async def read_job(
    workspace: Workspace,
    job_id: str,
    offset: _Offset = 0,
    limit: _Limit = KEPT_BYTES,
    wait_secs: _Wait = 0,
) -> object:
    """Gives a background job's status and output, and can wait for it to end."""
    job = workspace.jobs.get(job_id)
    await job.wait(wait_secs)
    return job.read(offset, limit)


@tool()
async def write_job(
    workspace: Workspace, job_id: str, stdin: str = "", close: _Close = False
) -> object:
    """Writes to a background job's standard input. End a line with a newline."""
    job, data = workspace.jobs.get(job_id), stdin.encode()
    if len(data) > MAX_STDIN_BYTES:
        raise TooLargeError("too_large", f"stdin may be at most {MAX_STDIN_BYTES // MIB} MiB.")
    job.write(data, is_last=close)
    return job.describe()


@tool()
async def kill_job(workspace: Workspace, job_id: str, signal: _Signal = "KILL") -> object:
    """Ends a background job and the processes that it started."""
    job = workspace.jobs.get(job_id)
    await job.kill(Signals["SIG" + signal.removeprefix("SIG")])
    return job.describe()


RUN_TOOLS = (list_sessions, reset_session, list_jobs, read_job, write_job, kill_job)
