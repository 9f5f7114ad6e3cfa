"""Large JSON as it is stored: at about the size of what it says."""

import zstandard

from app.units import MIB

_SMALL = 1024
# A result has its output twice, and up to six times as long in JSON. The window spans both.
_WINDOW_LOG = 27


def pack(body: bytes) -> bytes:
    if len(body) <= _SMALL:
        return body
    far = {"window_log": _WINDOW_LOG, "enable_ldm": True} if len(body) > MIB // 4 else {}
    options = zstandard.ZstdCompressionParameters.from_level(1, source_size=len(body), **far)
    return zstandard.ZstdCompressor(compression_params=options).compress(body)


def unpack(stored: bytes) -> bytes:
    return zstandard.decompress(stored) if stored.startswith(zstandard.FRAME_HEADER) else stored


def unpacked_size(start: bytes, stored_size: int) -> int:
    """From the first bytes of what is stored."""
    is_packed = start.startswith(zstandard.FRAME_HEADER)
    return zstandard.frame_content_size(start) if is_packed else stored_size
