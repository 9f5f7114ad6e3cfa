"""What a command or a cell prints, for its answer and for whoever follows it."""

import asyncio
import codecs
from collections.abc import Callable

from app.sandbox.program import Stream

_STREAMS: tuple[Stream, ...] = ("stdout", "stderr")
_ENOUGH_FOR_A_HINT = 8000


class Console:
    """Keeps up to `limit` bytes. With no limit, it keeps only the end of each stream."""

    def __init__(
        self, limit: int | None, listener: Callable[[Stream, str], object] | None = None
    ) -> None:
        self.limit, self._listener = limit, listener
        self._kept = {stream: bytearray() for stream in _STREAMS}
        self._decoders = {it: codecs.getincrementaldecoder("utf-8")("replace") for it in _STREAMS}
        self.has_overflowed = False
        self.started = asyncio.Event()
        # Whoever starts the program sets these two.
        self.send_signal: Callable[[int], None] = lambda _: None
        self.send_input: Callable[[bytes, bool], None] | None = None

    def add(self, stream: Stream, data: bytes) -> None:
        if self.limit is not None:
            room = max(0, self.limit - sum(map(len, self._kept.values())))
            self.has_overflowed |= len(data) > room
            data = data[:room]
        self._keep(stream, data)

    def explain(self, sentence: str) -> None:
        """Adds a line of ours to stderr, whatever the limit."""
        self._keep("stderr", f"\n{sentence}\n".encode())

    def text(self, stream: Stream) -> str:
        return self._kept[stream].decode(errors="replace")

    def _keep(self, stream: Stream, data: bytes) -> None:
        self._kept[stream] += data
        if self.limit is None:
            del self._kept[stream][:-_ENOUGH_FOR_A_HINT]
        if self._listener and (text := self._decoders[stream].decode(data)):
            self._listener(stream, text)
