"""The files that `tollbox run` reads, uploads and saves."""

import base64
import codecs
import io
from collections.abc import Container
from pathlib import Path
from typing import Any

from app.cli.console import printable, say
from app.sandbox.program import path_fault

_LEFT_OUT = {".env", ".git", ".venv", "__pycache__"}


def text_of(saved: bytes) -> str:
    """Without a byte order mark or CRLF. Windows PowerShell's `>` writes UTF-16."""
    is_wide = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(io.BytesIO(saved), "utf-16" if is_wide else "utf-8-sig").read()


def entries(upload: Path) -> list[dict[str, str]]:
    """Below the current folder a file keeps its path; from elsewhere it keeps its name."""
    whole = Path(upload).absolute() if ".." not in upload.parts else upload.resolve()
    base = Path.cwd() if whole.is_relative_to(Path.cwd()) else whole.parent
    inside = (
        p for p in sorted(whole.rglob("*")) if _LEFT_OUT.isdisjoint(p.relative_to(whole).parts)
    )
    return [
        {
            "path": path.relative_to(base).as_posix(),
            "content": base64.b64encode(path.read_bytes()).decode(),
            "encoding": "base64",
        }
        for path in (inside if whole.is_dir() else [whole])
        if path.is_file()
    ]


def save(result: dict[str, Any], folder: Path, taken: Container[str] = ()) -> None:
    """A file whose name is `taken` is saved as `returned-NAME`."""
    for file in result["files"]:
        name = file["path"].removeprefix("out/")
        if path_fault(name):  # The server is not trusted with our disk.
            say(f"Not saved: {printable(name)}")
            continue
        name, text = f"returned-{name}" if name in taken else name, file["content"]
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        is_base64 = file["encoding"] == "base64"
        (folder / name).write_bytes(base64.b64decode(text) if is_base64 else text.encode())
        say(f"Saved {printable(str(folder / name))}")
    for file in result["omittedFiles"]:
        say(printable(f"Not returned: {file['path']} ({file['reason']})"))
