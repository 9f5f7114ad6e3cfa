"""The text that `tollbox run` reads, and the files that it saves."""

import base64
import codecs
import io
import json
from pathlib import Path
from typing import Any

import click

from tollbox.cli.console import printable


def text_of(saved: bytes, name: object, *, keep_line_ends: bool = False) -> str:
    """Without a byte order mark or CRLF. Windows PowerShell's `>` writes UTF-16."""
    is_wide = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding, newline = "utf-16" if is_wide else "utf-8-sig", "" if keep_line_ends else None
    try:
        return io.TextIOWrapper(io.BytesIO(saved), encoding, newline=newline).read()
    except UnicodeError:
        raise click.ClickException(printable(f"{name} must be saved as UTF-8")) from None


def save(result: dict[str, Any], folder: Path, own: dict[str, Any]) -> list[str]:
    """Saves the files of a result, and `own` as JSON. Returns a line to say about each file.

    Those of the sandbox's `out/` choose their names first. A taken name gets `returned-`."""
    contents = {name: json.dumps(content).encode() for name, content in own.items()}
    notes = [f"Not returned: {file['path']} ({file['reason']})" for file in result["omittedFiles"]]
    for file in sorted(result["files"], key=lambda each: not each["path"].startswith("out/")):
        name, text = file["path"].removeprefix("out/"), file["content"]
        if not stays_inside(name):  # The server is not trusted with our disk.
            notes.append(f"Not saved: {name}")
            continue
        while any(_collide(name, taken) for taken in contents):
            name = f"returned-{name}"
        contents[name] = base64.b64decode(text) if file["encoding"] == "base64" else text.encode()
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return [*(f"Saved {folder / name}" for name in contents), *notes]


def stays_inside(name: str) -> bool:
    """As this system reads it: on Windows, a backslash or a drive's letter could lead elsewhere."""
    path = Path(name)
    is_plain = bool(path.parts) and path.as_posix() == name and "\0" not in name
    return is_plain and not path.anchor and ".." not in path.parts


def _collide(one: str, other: str) -> bool:
    """Also if one would be the other's folder, or on a disk that ignores letter case."""
    shorter, longer = sorted((f"{one.casefold()}/", f"{other.casefold()}/"), key=len)
    return longer.startswith(shorter)
