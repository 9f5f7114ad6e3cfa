"""The images among a run's files, which its record keeps and its pages show."""

import base64
from collections.abc import Iterable
from pathlib import PurePosixPath

from app.units import MIB
from tollbox.contract.runs import File

MOST_FIGURES = 8
MOST_FIGURE_BYTES = 2 * MIB
"""Of all of a run's figures together, as they are in its result."""

_KINDS = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
}
# An SVG may hold script. In an <img> it never runs, and this stops it when opened by itself.
_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _kind(file: File) -> str | None:
    return _KINDS.get(PurePosixPath(file.path).suffix.lower())


def chosen(files: Iterable[File], *, private: bool) -> list[File]:
    """A private run keeps none, since no page shows it."""
    found: list[File] = []
    room = 0 if private else MOST_FIGURE_BYTES
    for file in filter(_kind, files):
        if 0 < len(file.content) <= room and (size := len(file.content.encode())) <= room:
            found.append(file)
            room -= size
    return found[:MOST_FIGURES]


def paths(run_id: str, figures: list[File]) -> list[str]:
    return [f"/runs/{run_id}/figures/{number + 1}" for number in range(len(figures))]


def content(figure: File) -> bytes:
    is_binary = figure.encoding == "base64"
    return base64.b64decode(figure.content) if is_binary else figure.content.encode()


def headers(figure: File) -> dict[str, str]:
    return {"content-type": str(_kind(figure)), "content-security-policy": _POLICY}
