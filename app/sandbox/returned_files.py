"""Turns the bytes that a program wrote into a file of its result."""

import base64
from contextlib import suppress

from tollbox.contract.runs import File

_NOT_CONTROL = bytes([9, 10, 13, *range(32, 256)])


def returned_file(path: str, content: bytes) -> File:
    """As text if it is UTF-8 with no control character, on which JSON would spend six bytes."""
    if not content.translate(None, _NOT_CONTROL):
        with suppress(UnicodeDecodeError):
            return File(path, content.decode(), "utf-8")
    return File(path, base64.b64encode(content).decode(), "base64")
