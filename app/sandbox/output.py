"""Gathers what a program prints, as text, up to a limit."""

import codecs
from collections.abc import Callable

from msgspec import Struct

from app.sandbox.program import Stream

Watcher = Callable[[Stream, str], None]
STREAMS: tuple[Stream, ...] = ("stdout", "stderr")
_ENOUGH_FOR_A_HINT = 8000


class Printed(Struct, frozen=True):
    both: str
    """The two streams, as they arrived."""
    stdout: str
    stderr: str


class Output:
    """Takes `limit` bytes in all. With no limit, it keeps only the end of each stream."""

    def __init__(self, limit: int | None, watcher: Watcher | None = None) -> None:
        self.limit, self._watcher = limit, watcher
        self.size = 0
        """The bytes that it has taken."""
        self.overflowed = False
        self._decoders = {it: codecs.getincrementaldecoder("utf-8")("replace") for it in STREAMS}
        self._kept = {stream: bytearray() for stream in STREAMS}
        self._both = bytearray()

    def add(self, stream: Stream, data: bytes) -> None:
        if self.limit is not None and self.size + len(data) > self.limit:
            self.overflowed, data = True, data[: self.limit - self.size]
        self.size += len(data)
        self._take_in(stream, data)

    def _take_in(self, stream: Stream, data: bytes) -> None:
        self._keep(stream, self._decoders[stream].decode(data))

    def explain(self, sentence: str) -> None:
        """Adds a line of ours to stderr, whatever the limit."""
        self._keep("stderr", f"\n{sentence}\n")

    def stderr_length(self) -> int:
        """In characters, so far."""
        return len(self._kept["stderr"].decode(errors="replace"))

    def take(self) -> Printed:
        """What it has kept, which it then lets go of."""
        if not self.overflowed:  # A character that our limit cut in two is not an invalid one.
            for stream, decoder in self._decoders.items():
                self._keep(stream, decoder.decode(b"", final=True))
        both, stderr = _emptied(self._both), _emptied(self._kept["stderr"])
        if stderr:
            return Printed(both, _emptied(self._kept["stdout"]), stderr)
        self._kept["stdout"].clear()
        return Printed(both, both, "")  # Megabytes of text are then held only once.

    def _keep(self, stream: Stream, text: str) -> None:
        # An invalid byte is kept as one, since U+FFFD would take three.
        encoded = text.encode().replace("\ufffd".encode(), b"\xff")
        for kept in (self._kept[stream], self._both):
            kept.extend(encoded)
            if self.limit is None:
                del kept[:-_ENOUGH_FOR_A_HINT]
        if text and self._watcher:
            self._watcher(stream, text)


class RawOutput(Output):
    """Keeps bytes, since that is what a test case is judged by."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.raw = {stream: bytearray() for stream in STREAMS}

    def _take_in(self, stream: Stream, data: bytes) -> None:
        self.raw[stream] += data


def _emptied(kept: bytearray) -> str:
    text = kept.decode(errors="replace")
    kept.clear()
    return text
