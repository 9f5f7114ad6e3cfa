"""A workspace, as the Python client uses it."""

import os
import secrets
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import httpx
import msgspec

from tollbox import answers, buyer, credentials
from tollbox.contract.commands import CommandResult, JobState
from tollbox.contract.workspaces import Snapshot, WorkspaceStatus
from tollbox.errors import TollboxError
from tollbox.results import given
from tollbox.streams import Follower, OnOutput

OnProgress = Callable[[int], object]
"""Takes the number of further bytes that have been moved."""

_PIECE = 256 * 1024
_DEFAULT_SECONDS, _COPY_SECONDS = 300, 600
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
        on_output: OnOutput | None = None,
    ) -> CommandResult:
        """Runs a Bash command, or a program. Code with one `session` shares its variables."""
        body = given(command=command, language=language, session=session, cwd=cwd, stdin=stdin)
        body |= given(env=env and dict(env), timeoutSecs=timeout)
        follower, patience = Follower(on_output), _timeout(timeout or _DEFAULT_SECONDS)
        named = {"X-Result-Id": (name := secrets.token_hex(16))}
        try:
            url = f"{self.url}/exec"
            answer = follower.post(self._http, url, named, json=body, timeout=patience)
        except TollboxError as error:
            if not (on_output and error.code == "no_answer"):
                raise
            # This only collects, so the command never runs twice.
            url = f"{self.url}/exec/results/{name}"
            answer = buyer.retried(
                lambda _: answers.read(answers.send(self._http, "GET", url, timeout=patience)), name
            )
        return msgspec.convert(follower.finish(answer.checked()), CommandResult)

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

    def write(
        self, path: str, content: str | bytes | Path, on_progress: OnProgress | None = None
    ) -> None:
        """`path` is below /sandbox. A Path is read from this machine, a piece at a time."""
        if not isinstance(content, Path):
            self.ask("PUT", _file_route(path), content=content)
            return
        with content.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            pieces = _counted(_first_bytes(file, size), on_progress)
            self.ask(
                "PUT", _file_route(path), content=pieces, headers={"Content-Length": str(size)}
            )

    def read(self, path: str) -> bytes:
        with self._opened(path) as pieces:
            return b"".join(pieces)

    def download(self, path: str, to: Path, on_progress: OnProgress | None = None) -> None:
        """A piece at a time. `to` is replaced only once all of it has come."""
        draft = to.with_name(f".tollbox-{secrets.token_hex(8)}")
        try:
            with self._opened(path) as pieces, draft.open("wb") as file:
                file.writelines(_counted(pieces, on_progress))
            draft.replace(to)
        finally:
            draft.unlink(missing_ok=True)

    def size_of(self, path: str) -> int | None:
        """None for a folder."""
        reply = answers.send(self._http, "HEAD", self.url + _file_route(path))
        if not reply.is_success:  # Only the body of a GET says why.
            return len(self.read(path))
        is_folder = reply.headers.get("x-file-type") == "directory"
        return None if is_folder else int(reply.headers["content-length"])

    def entries(self, path: str = "") -> list[dict[str, Any]]:
        """The `name`, `type` and `size` of each thing in a folder."""
        page = self.ask("GET", _file_route(path))
        found = list(page["entries"])
        while page.get("hasMore"):
            page = self.ask("GET", _file_route(path), params={"offset": page["nextOffset"]})
            found += page["entries"]
        return found

    def make_folder(self, path: str) -> None:
        self.ask("POST", _file_route(path), params={"mkdir": 1})

    def move(self, path: str, to: str) -> None:
        self.ask("POST", _file_route(path), params={"moveTo": to})

    def snapshot(self, name: str = "") -> Snapshot:
        """Saves all files as they are now. Its `snapshot_id` is a secret, and can buy a fork."""
        made = self.ask("POST", "/snapshots", _COPY_SECONDS, json={"name": name})
        return msgspec.convert(made, Snapshot)

    def snapshots(self) -> list[Snapshot]:
        """The newest first."""
        return msgspec.convert(self.ask("GET", "/snapshots")["snapshots"], list[Snapshot])

    def restore(self, snapshot: Snapshot | str) -> None:
        """Replaces all files with the snapshot's, and ends every process."""
        self.ask("POST", f"/snapshots/{_quoted(id_of(snapshot))}/restore", _COPY_SECONDS)

    def delete_snapshot(self, snapshot: Snapshot | str) -> None:
        self.ask("DELETE", f"/snapshots/{_quoted(id_of(snapshot))}")

    @contextmanager
    def _opened(self, path: str) -> Iterator[Iterator[bytes]]:
        with answers.opened(self._http, "GET", self.url + _file_route(path)) as reply:
            if not reply.is_success:
                reply.read()
                raise answers.read(reply).error()
            if reply.headers.get("x-file-type") == "directory":
                raise TollboxError("is_a_folder", f"{path} is a folder, not a file.")
            yield reply.iter_bytes()

    def status(self) -> WorkspaceStatus:
        return msgspec.convert(self.ask("GET", "/status"), WorkspaceStatus)

    def allow_installs(self, allowed: bool = True) -> None:
        """Whether pip, uv and npm reach PyPI and npm. It holds at once."""
        self.ask("PUT", "/installs", json={"installs": allowed})

    def stop(self) -> None:
        """Ends every process and stops the clock. The files stay, and the next use wakes it."""
        self.ask("POST", "/restart")

    def remove(self) -> None:
        """Deletes it, with its files. Time that is left is not refunded."""
        self.ask("DELETE", "", headers={"X-Confirm": "remove"})

    def ask(self, /, method: str, path: str, seconds: float = 0, **options: Any) -> dict[str, Any]:
        """Any of its JSON routes, which may take `seconds` to answer. `options` go to httpx."""
        url, timeout = self.url + path, _timeout(seconds)
        reply = answers.send(self._http, method, url, timeout=timeout, **options)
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


def id_of(snapshot: Snapshot | str) -> str:
    return snapshot.strip().lower() if isinstance(snapshot, str) else snapshot.snapshot_id


def _timeout(seconds: float) -> httpx.Timeout:
    return httpx.Timeout(seconds + _SPARE_SECONDS, connect=10)


def _first_bytes(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Exactly as many as were announced, though the file may change."""
    while size:
        if not (piece := file.read(min(size, _PIECE))):
            raise TollboxError(
                "file_changed", f"{file.name} shrank while it was sent: send it again"
            )
        size -= len(piece)
        yield piece


def _counted(pieces: Iterator[bytes], on_progress: OnProgress | None) -> Iterator[bytes]:
    for piece in pieces:
        yield piece
        if on_progress:
            on_progress(len(piece))


def _quoted(name: str) -> str:
    """With its dots too, or httpx would resolve a ".." to another of the workspace's routes."""
    return urllib.parse.quote(name, safe="").replace(".", "%2E")


def _file_route(path: str) -> str:
    if path.startswith("/") and not f"{path}/".startswith("/sandbox/"):
        raise TollboxError("outside_workspace", f"{path} is outside /sandbox.")
    below = path.removeprefix("/sandbox").lstrip("/")
    return "/fs/" + "/".join(map(_quoted, below.split("/")))
