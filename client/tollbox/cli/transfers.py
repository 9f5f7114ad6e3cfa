"""Copies files and folders to and from a workspace, as `cp -r` would."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import click

from tollbox.cli.console import printable, say
from tollbox.cli.files import stays_inside
from tollbox.errors import TollboxError
from tollbox.workspace import OnProgress, Workspace

WHOLE_ID = re.compile("ws_[0-9a-f]{32}", re.IGNORECASE)
# One letter before a colon is a drive.
_REMOTE = re.compile("(ws_[0-9a-f]*|[0-9a-f]{2,32}|):(.*)", re.IGNORECASE | re.DOTALL)
_QUIET_SECONDS = 1
_MIB = 2**20

_Entry = tuple[str, int | None]
"""A path below what is copied, and its size, or None for a folder."""


def remote(word: str) -> tuple[str, str] | None:
    """The workspace and the path, if it names those."""
    found = _REMOTE.fullmatch(word)
    return (found[1], found[2]) if found else None


def upload(workspace: Workspace, source: Path, target: str) -> None:
    entries = list(_here(source))
    if not target or target.endswith("/") or _is_folder(workspace, target):
        target = _joined(
            target, "" if source == Path() else os.path.basename(os.path.abspath(source))
        )
    with _progress(entries) as on_progress:
        for below, size in entries:
            if size is not None:
                workspace.write(_joined(target, below), source / below, on_progress)
            elif not _is_folder(workspace, _joined(target, below)):
                workspace.make_folder(_joined(target, below))


def download(workspace: Workspace, source: str, target: str) -> None:
    source, to = _joined(source, ""), Path(target)
    entries = list(_there(workspace, source, "", workspace.size_of(source)))
    if to.is_dir() or target.endswith(("/", os.sep)):
        to /= PurePosixPath(source.removeprefix("/sandbox")).name
    to.parent.mkdir(parents=True, exist_ok=True)
    with _progress(entries) as on_progress:
        for below, size in entries:
            if size is None:
                (to / below).mkdir(exist_ok=True)
            else:
                workspace.download(_joined(source, below), to / below, on_progress)


def _joined(folder: str, below: str) -> str:
    path = PurePosixPath(folder, below)
    return "" if path == PurePosixPath() else str(path)


def _is_folder(workspace: Workspace, path: str) -> bool:
    try:
        return workspace.size_of(path) is None
    except TollboxError as error:
        if error.status != 404:
            raise
        return False


def _here(top: Path, below: str = "") -> Iterator[_Entry]:
    path = top / below
    if below and (path.is_symlink() or not (path.is_dir() or path.is_file())):
        say(printable(f"Not copied, since it is not a plain file: {path}"))
    elif path.is_dir():
        yield below, None
        for each in sorted(path.iterdir()):
            yield from _here(top, _joined(below, each.name))
    else:
        yield below, path.stat().st_size


def _there(workspace: Workspace, top: str, below: str, size: int | None) -> Iterator[_Entry]:
    yield below, size
    for entry in workspace.entries(_joined(top, below)) if size is None else ():
        name, is_folder = entry["name"], entry["type"] == "directory"
        # Neither the server nor the programs that ran there are trusted with our disk.
        if (
            stays_inside(name)
            and "/" not in name
            and not entry.get("link")
            and (is_folder or "size" in entry)
        ):
            inner = _joined(below, name)
            yield from _there(workspace, top, inner, None if is_folder else entry["size"])
        else:
            say(printable(f"Not copied, since it is not a plain file: {_joined(below, name)}"))


@contextmanager
def _progress(entries: list[_Entry]) -> Iterator[OnProgress]:
    """Silent for a short transfer. In a log it writes a line now and then."""
    total, is_terminal = sum(size or 0 for _, size in entries), sys.stderr.isatty()
    done, due, has_shown = 0, time.monotonic() + _QUIET_SECONDS, False

    def show() -> None:
        line = f"Copied {done / _MIB:.1f} of {total / _MIB:.1f} MiB"
        click.echo(f"\r{line}" if is_terminal else line, nl=not is_terminal, err=True)

    def on_progress(size: int) -> None:
        nonlocal done, due, has_shown
        done += size
        if time.monotonic() >= due:
            due, has_shown = time.monotonic() + (0.2 if is_terminal else 5), True
            show()

    try:
        yield on_progress
    finally:
        if has_shown:
            show()
            click.echo(nl=is_terminal, err=True)
