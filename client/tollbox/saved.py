"""What the commands keep in the user's config folder, readable only by that user."""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import click

WALLET, SERVER = "wallet.key", "server"


def folder(*names: str) -> Path:
    return Path(click.get_app_dir("tollbox"), *names)


def of_server(place: object, *names: str) -> Path:
    return folder("servers", hashlib.sha256(repr(place).encode()).hexdigest()[:32], *names)


def read(path: Path) -> str:
    """Empty if nothing was saved."""
    with suppress(FileNotFoundError):
        return path.read_text("utf-8-sig", errors="replace").strip()
    return ""


def make_folder(path: Path) -> Path:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write(path: Path, text: str, *, replace: bool = True) -> None:
    """Whole or not at all. Without `replace`, it raises FileExistsError."""
    number, draft = tempfile.mkstemp(prefix=".", dir=make_folder(path.parent))
    try:
        with open(number, "w", encoding="utf-8") as file:
            print(text, file=file, flush=True)
            os.fsync(number)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def newest_first(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*"), key=lambda each: each.stat().st_mtime_ns, reverse=True)


def lock(file: IO[str]) -> bool:
    """Until the file is closed, or this process dies. False if another has the lock."""
    try:
        if sys.platform == "win32":
            import msvcrt  # noqa: PLC0415

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl  # noqa: PLC0415

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
