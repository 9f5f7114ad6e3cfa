"""A workspace's sessions and jobs, as tools for a model. The routes under /exec use them too."""

import signal
from typing import Annotated, Any, Literal

from msgspec import Meta

from app.executions.request import MAX_STDIN_BYTES
from app.units import MIB
from app.workspaces.jobs import KEPT_BYTES
from app.workspaces.tools import Tool
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import TooLargeError

_Offset = Annotated[int, Meta(ge=0, description="In bytes: the nextOffset of the last read.")]
_Limit = Annotated[int, Meta(ge=0, description="The most bytes to return.")]
_Wait = Annotated[float, Meta(ge=0, le=3600, description="First wait this long for it to end.")]


class ListSessions(Tool):
    """Lists the sessions that execute has made."""

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        return {"sessions": await workspace.interpreters.describe()}


class ResetSession(Tool):
    """Ends a session's interpreter. The next cell with its name starts with no variables."""

    session: str

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        await workspace.interpreters.reset(self.session)
        return {"success": True, "session": self.session}


class ListJobs(Tool):
    """Lists the background jobs that execute has started, with their status."""

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        return {"jobs": workspace.jobs.describe()}


class ReadJob(Tool):
    """Gives a background job's status and output, and can wait for it to end."""

    job_id: str
    offset: _Offset = 0
    limit: _Limit = KEPT_BYTES
    wait_secs: _Wait = 0

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        job = workspace.jobs.get(self.job_id)
        await job.wait(self.wait_secs)
        return job.read(self.offset, self.limit)


class WriteJob(Tool):
    """Writes to a background job's standard input. End a line with a newline."""

    job_id: str
    stdin: str = ""
    close: Annotated[bool, Meta(description="Then end its input.")] = False

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        job, data = workspace.jobs.get(self.job_id), self.stdin.encode()
        if len(data) > MAX_STDIN_BYTES:
            raise TooLargeError("too_large", f"stdin may be at most {MAX_STDIN_BYTES // MIB} MiB.")
        job.write(data, is_last=self.close)
        return job.describe()


class KillJob(Tool):
    """Ends a background job and the processes that it started."""

    job_id: str
    signal: Literal["KILL", "TERM", "INT", "SIGKILL", "SIGTERM", "SIGINT"] = "KILL"

    async def use(self, workspace: Workspace) -> dict[str, Any]:
        job = workspace.jobs.get(self.job_id)
        await job.kill(signal.Signals["SIG" + self.signal.removeprefix("SIG")])
        return job.describe()


RUN_TOOLS: dict[str, type[Tool]] = {
    "list-sessions": ListSessions,
    "reset-session": ResetSession,
    "list-jobs": ListJobs,
    "read-job": ReadJob,
    "write-job": WriteJob,
    "kill-job": KillJob,
}
