"""Where `tollbox run` puts a program and its files, so that they still find each other."""

import base64
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from tollbox.cli import launcher
from tollbox.cli.console import printable
from tollbox.cli.files import text_of
from tollbox.contract.languages import LanguageEntry, LanguageList

_LEFT_OUT = (".*", "*.env", "__pycache__")


def program_fields(
    program: Path,
    uploads: Iterable[Path],
    withheld: Iterable[Path],
    language: LanguageEntry | None,
    languages: LanguageList,
    *,
    is_notebook: bool,
) -> dict[str, Any]:
    """A request's `code` and `files`. No file that is `withheld` is among them, by any name.

    The server saves `code` under the language's own name, at the top of the working directory."""
    code, program = text_of(program.read_bytes(), program), _whole(program)
    main = language.main if language else program.name
    own_path = _path_of(program, program, program)
    sources = _sources(uploads, withheld, program)
    others = {name: path for name, path in sources.items() if not path.samefile(program)}
    if main == "main.py" and not is_notebook and others and ("/" in own_path or main in others):
        _place(others, own_path, program)
        files = _contents(others) | {own_path: code.encode()}
        if main in files:
            files[launcher.DISPLACED] = files.pop(main)
        starter = Path(launcher.__file__).read_text()
        return {"code": starter, "args": [own_path], "files": _entries(files)}
    placed = {main: program}
    for name, path in sources.items():
        # A compiler would take a second copy of a source file for a further one.
        written_in = languages.of_extension(path.suffix)
        is_source = language and language.compiled and written_in and written_in.compiled
        if is_source and name not in others:
            continue
        is_near = path.is_relative_to(program.parent)
        if is_near:
            _place(placed, path.relative_to(program.parent).as_posix(), path)
        if not (is_near and is_source):
            _place(placed, name, path)
    del placed[main]
    return {"code": code, "files": _entries(_contents(placed))}


def upload_fields(uploads: Iterable[Path], withheld: Iterable[Path]) -> dict[str, Any]:
    """A request's `files`, for a program that is not a file."""
    return {"files": _entries(_contents(_sources(uploads, withheld, Path.cwd() / "-")))}


def _sources(uploads: Iterable[Path], withheld: Iterable[Path], program: Path) -> dict[str, Path]:
    unwanted = {_identity(path) for path in withheld if path.exists()}
    sources: dict[str, Path] = {}
    for upload in map(_whole, uploads):
        for path in _files_in(upload):
            if _identity(path) not in unwanted:
                _place(sources, _path_of(path, upload, program), path)
    return sources


def _whole(path: Path) -> Path:
    return path.resolve() if ".." in path.parts else path.absolute()


def _identity(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_dev, found.st_ino


def _files_in(upload: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike `rglob`, it follows links and fails on a folder that it cannot read."""
    if upload.is_file():
        yield upload
    elif upload.is_dir() and upload.resolve() not in above:
        for path in sorted(upload.iterdir()):
            if not any(map(path.match, _LEFT_OUT)):
                yield from _files_in(path, (*above, upload.resolve()))


def _path_of(path: Path, upload: Path, program: Path) -> str:
    """From the current folder; else from the program's; else from the folder of what was named."""
    bases = (Path.cwd(), program.parent, upload.parent)
    return path.relative_to(next(filter(upload.is_relative_to, bases))).as_posix()


def _place(placed: dict[str, Path], name: str, path: Path) -> None:
    if not (other := placed.setdefault(name, path)).samefile(path):
        message = f"{other} and {path} would both be {name} in the sandbox: rename or omit one"
        raise click.ClickException(printable(message))


def _contents(placed: dict[str, Path]) -> dict[str, bytes]:
    return {name: path.read_bytes() for name, path in placed.items()}


def _entries(files: dict[str, bytes]) -> list[dict[str, str]]:
    return [
        {"path": name, "content": base64.b64encode(content).decode(), "encoding": "base64"}
        for name, content in files.items()
    ]
