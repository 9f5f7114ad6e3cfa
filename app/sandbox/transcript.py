"""Reads what a one-shot box writes, none of which is trusted.

    stdout:  "R" (booted)  ["C" (compiled)]  output  MARK "exit peak oom more cpu\\n"  [files]
    stderr:                [the compiler's]  output  MARK

MARK is a secret that only the host and the box's first process know.
"""

import codecs
import re
from collections.abc import Callable

import msgspec
from msgspec import Struct

from app.sandbox.backends.box import Usage
from app.sandbox.program import MAX_BYTES_OUT, MAX_FILES_OUT, MAX_OMITTED, Stream, path_fault
from tollbox.contract.runs import File, OmittedFile

Watcher = Callable[[Stream, str], None]
_MAX_REPORT = 2 * MAX_BYTES_OUT + 2**20
_LARGE_OUTPUT, _LARGE_REPORT = 2**18, 2**20
_TRAILER = re.compile(rb"(\d{1,3}) (\d{1,15}|-) (\d{1,9}) ([01])(?: (\d{1,15})| -)?\n")


class Trailer(Struct, frozen=True):
    exit_code: int
    usage: Usage
    has_files: bool


class _Report(Struct):
    files: list[File]
    omitted: list[OmittedFile]


def _decoded(kept: bytearray) -> str:
    return kept.decode(errors="replace")


class Transcript:
    def __init__(
        self, mark: bytes, limit: int, watcher: Watcher | None = None, *, compiles: bool = False
    ) -> None:
        self.is_compiling = compiles
        self._mark = mark
        self._room = limit
        self._watcher = watcher
        streams: tuple[Stream, ...] = ("stdout", "stderr")
        self._held = dict.fromkeys(streams, b"")
        self._decoders = {s: codecs.getincrementaldecoder("utf-8")("replace") for s in streams}
        self._texts = {stream: bytearray() for stream in streams}
        self._both = bytearray()
        self._report = bytearray()
        self._marked: set[Stream] = set()
        self._closed: set[Stream] = set()
        self.overflowed = False
        self.trailer: Trailer | None = None

    @property
    def closed(self) -> bool:
        return len(self._closed) == len(self._held)

    @property
    def ended(self) -> bool:
        """The program is over, and all that it printed is here."""
        return self.closed or (self.trailer is not None and "stderr" in self._marked)

    @property
    def has_large_report(self) -> bool:
        return len(self._report) > _LARGE_REPORT

    @property
    def is_large(self) -> bool:
        """Whether its result would take several megabytes of memory, as text and as JSON."""
        return len(self._both) > _LARGE_OUTPUT or self.has_large_report

    def feed(self, stream: Stream, data: bytes) -> None:
        if self.is_compiling and stream == "stdout" and data.startswith(b"C") and not self._marked:
            self.is_compiling = False
            if not (data := data[1:]):
                return
        if not data:
            self._closed.add(stream)
        elif not self._texts:
            return
        elif stream in self._marked:
            self._after_mark(stream, data)
        else:
            printed, mark, rest = (self._held[stream] + data).partition(self._mark)
            split = len(printed) if mark else self._where_mark_may_start(printed)
            self._held[stream] = printed[split:]
            self._print(stream, printed[:split])
            if mark:
                self._marked.add(stream)
                self._after_mark(stream, rest)

    def stderr_length(self) -> int:
        """In characters, so far."""
        return len(_decoded(self._texts["stderr"]))

    def texts(self) -> tuple[str, str, str]:
        """Ends the transcript, and returns the interleaved output, stdout and stderr."""
        for stream, held in self._held.items():
            self._print(stream, held, final=True)
        self._held = dict.fromkeys(self._held, b"")
        both, self._both = _decoded(self._both), bytearray()
        stderr = _decoded(self._texts.pop("stderr"))
        stdout = self._texts.pop("stdout")
        return both, _decoded(stdout) if stderr else both, stderr

    def files(self, below: str = "out/") -> tuple[list[File], list[OmittedFile]]:
        collected, self._report = self._report, bytearray()
        try:
            report = msgspec.json.decode(collected, type=_Report)
        except (ValueError, RecursionError, msgspec.MsgspecError):
            return [], [OmittedFile("out/", "the files could not be collected")]
        files = [f for f in report.files if f.path.startswith(below) and not path_fault(f.path)]
        return files[:MAX_FILES_OUT], report.omitted[: MAX_OMITTED + 1]

    def _where_mark_may_start(self, data: bytes) -> int:
        # The mark's first byte occurs nowhere else in it, nor in any UTF-8 text.
        start = data.rfind(self._mark[:1], -len(self._mark))
        return start if start >= 0 and self._mark.startswith(data[start:]) else len(data)

    def _print(self, stream: Stream, data: bytes, *, final: bool = False) -> None:
        if len(data) > self._room:
            self.overflowed = True
            data = data[: self._room]
        self._room -= len(data)
        if text := self._decoders[stream].decode(data, final and not self.overflowed):
            # An invalid byte is kept as one, since U+FFFD would take three.
            encoded = text.encode().replace("\ufffd".encode(), b"\xff")
            self._texts[stream] += encoded
            self._both += encoded
            if self._watcher is not None:
                self._watcher(stream, text)

    def _after_mark(self, stream: Stream, data: bytes) -> None:
        if stream == "stderr" or len(self._report) > _MAX_REPORT:
            return
        self._report += data
        if self.trailer is None and (line := _TRAILER.match(bytes(self._report[:64]))):
            peak = None if line[2] == b"-" else int(line[2])
            usage = Usage(peak, int(line[3]) > 0, int(line[5]) / 1e6 if line[5] else None)
            self.trailer = Trailer(int(line[1]), usage, line[4] == b"1")
            del self._report[: line.end()]
