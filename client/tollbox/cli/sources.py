"""Where `tollbox run` gets a program and its input from, other than plain files."""

import json
import sys
import threading
from pathlib import Path

import click

from tollbox.cli.console import printable, say
from tollbox.cli.files import text_of

# Room for 1 MiB of text in UTF-16, with CRLF. The server judges the exact size.
_MOST_PIPED = 4 * 2**20
_CELL_BY_CELL = """\
def _run_cells(cells, shell=get_ipython(), modules=__import__("sys").modules):
    for cell in cells:
        result = shell.run_cell(cell, store_history=True)
        if "matplotlib.pyplot" in modules:
            modules["matplotlib.pyplot"].show()
        if not result.success:
            is_exit = isinstance(result.error_in_exec, SystemExit)
            raise result.error_in_exec if is_exit else SystemExit(1)
_run_cells({cells!r})
"""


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
    """Its language, and a program for notebook mode that runs its cells."""
    try:
        notebook = json.loads(text_of(file.read_bytes(), file))
        cells = ["".join(it["source"]) for it in notebook["cells"] if it["cell_type"] == "code"]
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise click.ClickException(printable(f"{file} is not a Jupyter notebook")) from None
    if not (cells := [each for each in cells if each.strip()]):
        raise click.ClickException(printable(f"{file} has no code"))
    return str(language), _CELL_BY_CELL.format(cells=cells)
