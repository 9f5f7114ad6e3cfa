"""`tollbox run`: sends files to a server, and saves those that come back."""

import base64
import codecs
import io
import math
import sys
from pathlib import Path
from typing import Any

import click

from app.cli.console import printable, read_dollars, say
from app.sandbox.languages import BUILT_IN, EXTENSIONS, SPELLINGS
from app.sandbox.program import path_fault
from app.sandbox.tiers import TIERS

_COMPILED = {spelling for spelling, language in SPELLINGS.items() if language.compile}
_LEFT_OUT = {".env", ".git", ".venv", "__pycache__"}


def _finite(_context: object, _option: object, seconds: float | None) -> float | None:
    if seconds is not None and not math.isfinite(seconds):
        raise click.BadParameter("must be a number of seconds")
    return seconds


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("uploads", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--url", default="http://localhost:3000", show_default=True)
@click.option(
    "--tier", type=click.Choice(list(TIERS), False), default="standard", show_default=True
)
@click.option("--language", help="Default: from FILE's extension.")
@click.option("--notebook", is_flag=True, help="Run Python as a Jupyter cell.")
@click.option("--stdin", type=click.File("rb"), help="A file, or - for our own.")
@click.option("--timeout", type=float, callback=_finite, help="Seconds, up to the tier's limit.")
@click.option("--max-price", default="0.10", callback=read_dollars, help="Dollars. Default: 0.10.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="out", show_default=True
)
def run(
    file: Path, uploads: tuple[Path, ...], url: str, max_price: int, out: Path, **options: Any
) -> None:
    """Run FILE, with any other files or folders beside it, and save the files that come back.

    Pays with TOLLBOX_API_KEY if it is set, else with the wallet in TOLLBOX_WALLET_KEY.
    """
    from app.cli.purchase import buy

    suffix = file.suffix.lower()
    by_name = EXTENSIONS[suffix].name if suffix in EXTENSIONS else suffix.lstrip(".")
    language = (options["language"] or by_name).lower()
    # The server may have a language that we do not know.
    if language not in SPELLINGS and not options["language"]:
        raise click.UsageError(f"Pass --language with one of {', '.join(BUILT_IN)}.")
    main = SPELLINGS[language].main if language in SPELLINGS else file.name
    # A compiler would take a second copy of the program for a further source file.
    own = {main, _entries(file)[0]["path"]} if language in _COMPILED else {main}
    # With `.` or `*.py`, the program is among its own uploads.
    files = {entry["path"]: entry for upload in uploads for entry in _entries(upload)}
    try:
        request = {
            "code": _text(file.read_bytes()),
            "language": language,
            "tier": options["tier"],
            "stdin": options["stdin"] and _text(options["stdin"].read()),
            "timeoutSecs": options["timeout"],
            "files": [entry for path, entry in files.items() if path not in own],
            "mode": "notebook" if options["notebook"] else None,
        }
    except UnicodeDecodeError:
        raise click.ClickException(f"{file} and any --stdin must be saved as UTF-8") from None
    result = buy(f"{url.rstrip('/').removesuffix('/api/execute')}/api/execute", request, max_price)
    sys.stdout.write(result["stdout"])
    sys.stdout.flush()
    sys.stderr.write(
        result["stderr"] + result["output"][len(result["stdout"] + result["stderr"]) :]
    )
    _save(result, out)
    raise SystemExit(result["exitCode"] or int(not result["success"]))


def _text(saved: bytes) -> str:
    """Without a byte order mark or CRLF. Windows PowerShell's `>` writes UTF-16."""
    is_wide = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(io.BytesIO(saved), "utf-16" if is_wide else "utf-8-sig").read()


def _entries(upload: Path) -> list[dict[str, str]]:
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


def _save(result: dict[str, Any], folder: Path) -> None:
    for file in result["files"]:
        name = file["path"].removeprefix("out/")
        if path_fault(name):  # The server is not trusted with our disk.
            say(f"Not saved: {printable(name)}")
            continue
        text = file["content"]
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        is_base64 = file["encoding"] == "base64"
        (folder / name).write_bytes(base64.b64decode(text) if is_base64 else text.encode())
        say(f"Saved {printable(str(folder / name))}")
    for file in result["omittedFiles"]:
        say(printable(f"Not returned: {file['path']} ({file['reason']})"))
