"""Where `tollbox run` gets a program and its input from, other than plain files."""

import ast
import json
import sys
import threading
from contextlib import suppress
from pathlib import Path

import click

from tollbox.cli.console import printable, say
from tollbox.cli.files import text_of

# Room for 1 MiB of text in UTF-16, with CRLF. The server judges the exact size.
_MOST_PIPED = 4 * 2**20


def piped() -> str | None:
    """Standard input, unless it is a terminal."""
    if sys.stdin is None or sys.stdin.isatty():
        return None
    notice = threading.Timer(2, say, ["Reading standard input until it ends. --no-stdin skips it."])
    notice.start()
    try:
        data = sys.stdin.buffer.read(_MOST_PIPED + 1)
    finally:
        notice.cancel()
    if len(data) > _MOST_PIPED:
        raise click.ClickException("standard input may be at most 1 MiB: upload a file instead")
    return text_of(data, "standard input") or None


def read_notebook(file: Path) -> tuple[str, str]:
    """Its language, and its cells as one, in which each still shows its last value."""
    try:
        notebook = json.loads(text_of(file.read_bytes(), file))
        cells = ["".join(it["source"]) for it in notebook["cells"] if it["cell_type"] == "code"]
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise click.ClickException(printable(f"{file} is not a Jupyter notebook")) from None
    if not (cells := [each for each in cells if each.strip()]):
        raise click.ClickException(printable(f"{file} has no code"))
    return str(language), "\n".join(map(_as_part, cells))


def _as_part(cell: str) -> str:
    """A cell magic must come first, and only the whole's last value is shown by itself."""
    if cell.lstrip().startswith("%%"):
        first, _, body = cell.lstrip().partition("\n")
        name, _, words = first[2:].partition(" ")
        return f"get_ipython().run_cell_magic({name!r}, {words!r}, {body!r})"
    lines = cell.rstrip().split("\n")
    with suppress(SyntaxError, IndexError):
        last = ast.parse("\n".join(map(_without_magic, lines))).body[-1]
        is_alone = isinstance(last, ast.Expr) and not last.col_offset
        if is_alone and not lines[-1].endswith(";"):
            lines[last.lineno - 1] = f"_ = {lines[last.lineno - 1]}"
            lines.append("if _ is not None: display(_)")
    return "\n".join(lines)


def _without_magic(line: str) -> str:
    code = line.lstrip()
    return f"{line.removesuffix(code)}pass" if code.startswith(("%", "!")) else line
