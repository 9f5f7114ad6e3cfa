"""A workspace, as the Python client uses it."""

import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx
import msgspec

from tollbox import answers, credentials
from tollbox.contract.commands import CommandResult, JobState
from tollbox.contract.workspaces import WorkspaceStatus
from tollbox.errors import TollboxError
from tollbox.results import given

_DEFAULT_SECONDS = 300
_SPARE_SECONDS = 420  # For a wake, a turn and a compiler.


class Workspace:
    """`Client.buy_workspace` and `Client.workspace` return one. Its methods raise TollboxError.

    Nothing is retried, since a command would run twice. `url` is a secret: it gives full control.
    """

    def __init__(self, http: httpx.Client, url: str) -> None:
        self._http, self.url = http, credentials.trimmed(url).rstrip("/")

    def exec(
        self,
        command: str,
        language: str | None = None,
        *,
        session: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """Runs a Bash command, or a program. Code with one `session` shares its variables."""
        body = given(command=command, language=language, session=session, cwd=cwd, stdin=stdin)
        body |= given(env=env and dict(env), timeoutSecs=timeout)
        answer = self.ask("POST", "/exec", timeout or _DEFAULT_SECONDS, json=body)
        return msgspec.convert(answer, CommandResult)

    def start(
        self,
        command: str,
        language: str | None = None,
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> "Job":
        """The same in the background."""
        body = given(command=command, language=language, cwd=cwd, background=True)
        body |= given(env=env and dict(env), timeoutSecs=timeout)
        return Job(self, self.ask("POST", "/exec", json=body)["jobId"])

    def reset(self, session: str) -> None:
        self.ask("DELETE", f"/exec/sessions/{_quoted(session)}")

    def write(self, path: str, content: str | bytes | Path) -> None:
        """`path` is below /sandbox. A Path is read from this machine."""
        data = content.read_bytes() if isinstance(content, Path) else content
        self.ask("PUT", _file_route(path), content=data)

    def read(self, path: str) -> bytes:
        reply = answers.send(self._http, "GET", self.url + _file_route(path))
        if not reply.is_success:
            raise answers.read(reply).error()
        if reply.headers.get("x-file-type") == "directory":
            raise TollboxError("is_a_folder", f"{path} is a folder, not a file.")
        return reply.content

    def status(self) -> WorkspaceStatus:
        return msgspec.convert(self.ask("GET", "/status"), WorkspaceStatus)

    def stop(self) -> None:
        """Ends every process and stops the clock. The files stay, and the next use wakes it."""
        self.ask("POST", "/restart")

    def remove(self) -> None:
        """Deletes it, with its files. Time that is left is not refunded."""
        self.ask("DELETE", "", headers={"X-Confirm": "remove"})

    def ask(self, method: str, path: str, seconds: float = 0, **options: Any) -> dict[str, Any]:
        """Any of its JSON routes, which may take `seconds` to answer. `options` go to httpx."""
        timeout = httpx.Timeout(seconds + _SPARE_SECONDS, connect=10)
        reply = answers.send(self._http, method, self.url + path, timeout=timeout, **options)
        return answers.read(reply).checked()


class Job:
    def __init__(self, workspace: Workspace, job_id: str) -> None:
        self.id, self._workspace, self._route = job_id, workspace, f"/exec/jobs/{job_id}"
        self._offset = 0

    def read(self, wait: float = 0) -> JobState:
        """Waits up to `wait` seconds for its end. `output` is what is new since the last read."""
        query = {"offset": self._offset, "waitSecs": wait}
        answer = self._workspace.ask("GET", self._route, wait, params=query)
        self._offset = answer["nextOffset"]
        return msgspec.convert(answer, JobState)

    def write(self, stdin: str, *, close: bool = False) -> None:
        self._workspace.ask("POST", f"{self._route}/stdin", json={"stdin": stdin, "close": close})

    def kill(self) -> JobState:
        return msgspec.convert(self._workspace.ask("DELETE", self._route), JobState)


def _quoted(name: str) -> str:
    """With its dots too, or httpx would resolve a ".." to another of the workspace's routes."""
    return urllib.parse.quote(name, safe="").replace(".", "%2E")


def _file_route(path: str) -> str:
    if path.startswith("/") and not f"{path}/".startswith("/sandbox/"):
        raise TollboxError("outside_workspace", f"{path} is outside /sandbox.")
    below = path.removeprefix("/sandbox").lstrip("/")
    return "/fs/" + "/".join(map(_quoted, below.split("/")))
