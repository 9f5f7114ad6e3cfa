"""Paths below /sandbox, which their owner reaches whatever their names and modes.

A link may lead anywhere in the box, but is not followed out.
"""

import errno
import io
import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

ROOT = Path("/sandbox")
_ALSO_ROOT = ("/home/user", "/workspace")
ANYWHERE = ContextVar("anywhere", default=False)
"""Whether this request may reach the rest of the box too."""
READ, WRITE = stat.S_IRUSR | stat.S_IXUSR, stat.S_IRWXU
_FIRST_STAND_IN = 0x10FE00
_STAND_INS = "\U0010fe80-\U0010feff"


def as_text(name: str | bytes) -> str:
    """JSON holds only text, so a private-use character stands in for a byte that is not UTF-8."""
    return re.sub(
        f"[\udc80-\udcff{_STAND_INS}]",
        lambda it: "".join(chr(_FIRST_STAND_IN + byte) for byte in _as_bytes(it[0])),
        name if isinstance(name, str) else name.decode(errors="surrogateescape"),
    )


def _as_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def from_text(path: str) -> Path:
    raw = re.sub(f"[{_STAND_INS}]", lambda it: chr(ord(it[0]) - _FIRST_STAND_IN + 0xDC00), path)
    return Path(os.fsdecode(_as_bytes(raw)))


def within(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    if other := next(filter(real.is_relative_to, _ALSO_ROOT), None):
        real = ROOT / real.relative_to(other)
    if not (real.is_relative_to(ROOT) or ANYWHERE.get()):
        raise OSError(errno.EXDEV, "outside the workspace")
    return real


def _from_root_to(path: Path) -> Iterator[str]:
    return itertools.accumulate(f"/{name}" for name in path.parts[1:])


def _lacks(folder: str, needed: int) -> bool:
    with suppress(OSError):
        mode = os.lstat(folder).st_mode
        return stat.S_ISDIR(mode) and mode & needed != needed
    return False


@contextmanager
def _permitting(path: Path, needed: int) -> Iterator[None]:
    mode = path.stat().st_mode
    path.chmod(mode | needed)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            path.chmod(mode)


@contextmanager
def unlocked(path: Path, needed: int = READ) -> Iterator[Path]:
    """The real path, while it and the folders above it permit what is `needed`.

    Nothing may be awaited meanwhile: another request would take these modes for the user's.
    """
    with ExitStack() as stack:
        while True:
            real = within(path)  # Anew each time, since a locked folder hides its links.
            if not (locked := next((it for it in _from_root_to(real) if _lacks(it, needed)), None)):
                break
            stack.enter_context(_permitting(Path(locked), needed))
        yield real


def unlock_for_good() -> None:
    """Every command needs these folders, also the one that would put a mode right."""
    for folder in (str(ROOT), "/tmp", "/tmp/home"):
        if _lacks(folder, WRITE):
            os.chmod(folder, os.stat(folder).st_mode | WRITE)


def open_regular(real: Path, flags: int, mode: str) -> io.FileIO:
    try:
        descriptor = os.open(real, flags | os.O_NONBLOCK, 0o644)
    except PermissionError:
        with unlocked(real), _permitting(real, stat.S_IRUSR | stat.S_IWUSR):
            descriptor = os.open(real, flags | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.ENXIO, "not a regular file")
    return io.FileIO(descriptor, mode)


def children(folder: Path) -> dict[str, os.stat_result]:
    """By name. Links are not followed."""
    found = {}
    with ExitStack() as stack:
        if not os.access(folder, os.R_OK | os.X_OK):
            stack.enter_context(unlocked(folder))
        for entry in stack.enter_context(os.scandir(folder)):
            with suppress(FileNotFoundError):
                found[entry.name] = entry.stat(follow_symlinks=False)
    return found


def sync_folders(folder: Path) -> None:
    """A file's own fsync does not put its name on the disk, nor those of new folders above it."""
    for each in _from_root_to(folder):
        descriptor = os.open(each, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
