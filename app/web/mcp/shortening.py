"""Shortens a result to what a model's context can take. Sizes are bytes of JSON.

A result stays JSON here, so that a field that is not named passes unchanged.
"""

from typing import Any

import msgspec

from app.web.mcp.tool_server import Image

Json = dict[str, Any]

MAX_IMAGE_BYTES = 3_000_000
"""For all the images of one result. In base64 they take a third more."""
_MAX_IMAGES = 10
_FILES, _OMITTED_FILES = 4000, 1000
# A model's API refuses an image that is not one.
_IMAGE_TYPES = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif"}


def excerpt(text: str, most_bytes: int, advice: str = "") -> str:
    """`text`, or its head and tail."""
    kept = min(len(text), most_bytes)
    while True:
        head, tail = text[: kept // 2], text[len(text) - (kept + 1) // 2 :]
        if len(msgspec.json.encode(head + tail)) <= most_bytes:
            break
        kept = kept * 9 // 10
    if kept == len(text):
        return text
    return f"{head}\n[{len(text) - kept} characters left out{advice and '; '}{advice}]\n{tail}"


def fitting(items: list[Json], room: int) -> list[Json]:
    """In order, each that there is still room for."""
    kept = []
    for item in items:
        if len(item.get("content", "")) < room and (size := len(msgspec.json.encode(item))) < room:
            kept.append(item)
            room -= size
    return kept


def image_type(encoded: str) -> str:
    """The media type of a file that is `encoded` in base64, or "" if it is no image."""
    return next((kind for start, kind in _IMAGE_TYPES.items() if encoded.startswith(start)), "")


def _is_image(file: Json) -> bool:
    return file["encoding"] == "base64" and bool(image_type(file["content"]))


def take_images(run: Json) -> list[Image]:
    """Returns the images among a run's `files`, and names those in `images`.

    Of the other files, and of `omittedFiles`, only a few small ones stay."""
    files = run["files"]
    images = fitting([file for file in files if _is_image(file)], MAX_IMAGE_BYTES * 4 // 3)
    images = [file for file in images[:_MAX_IMAGES] if len(file["path"].encode()) <= 100]
    run["files"] = fitting([file for file in files if not _is_image(file)], _FILES)
    run["images"] = [file["path"] for file in images]
    run["omittedFiles"] = fitting(run["omittedFiles"], _OMITTED_FILES)
    return [Image(file["content"], image_type(file["content"])) for file in images]
