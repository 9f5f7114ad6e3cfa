"""Reads what a one-shot box writes, none of which is trusted.

    stdout:  "R" (booted)  ["C" (compiled)]  output  MARK "exit peak oom more cpu\\n"  [files]
    stderr:                [the compiler's]  output  MARK

MARK is a secret that only the host and the box's first process know.
"""

import re

import msgspec
from msgspec import Struct

from app.sandbox.backends.box import Usage
from app.sandbox.output import STREAMS, Output, Printed
from app.sandbox.program import MAX_BYTES_OUT, MAX_FILES_OUT, MAX_OMITTED, Stream, path_fault
from app.sandbox.returned_files import returned_file
from tollbox.contract.runs import File, OmittedFile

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


class Transcript:
    def __init__(self, mark: bytes, output: Output, *, compiles: bool = False) -> None:
        """What the program prints goes to `output`."""
        self.is_compiling = compiles
        self._mark, self._output = mark, output
        self._held = dict.fromkeys(STREAMS, b"")
        self._report = bytearray()
        self._marked: set[Stream] = set()
        self._closed: set[Stream] = set()
        self._is_finished = False
        self.trailer: Trailer | None = None

    @property
    def closed(self) -> bool:
        return len(self._closed) == len(STREAMS)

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
        return self._output.size > _LARGE_OUTPUT or self.has_large_report

    def feed(self, stream: Stream, data: bytes) -> None:
        if self.is_compiling and stream == "stdout" and data.startswith(b"C") and not self._marked:
            self.is_compiling = False
            if not (data := data[1:]):
                return
        if not data:
            self._closed.add(stream)
        elif self._is_finished:
            return
        elif stream in self._marked:
            self._after_mark(stream, data)
        else:
            printed, mark, rest = (self._held[stream] + data).partition(self._mark)
            split = len(printed) if mark else self._where_mark_may_start(printed)
            self._held[stream] = printed[split:]
            self._output.add(stream, printed[:split])
            if mark:
                self._marked.add(stream)
                self._after_mark(stream, rest)

    def finish(self) -> Printed:
        """What comes after this is dropped."""
        self._is_finished = True
        for stream, held in self._held.items():
            self._output.add(stream, held)
        return self._output.take()

    def files(self, below: str = "out/") -> tuple[list[File], list[OmittedFile]]:
        try:
            report = msgspec.json.decode(self._report, type=_Report)
            self._report = bytearray()
            safe = [f for f in report.files if f.path.startswith(below) and not path_fault(f.path)]
            files = [returned_file(file.path, file.data) for file in safe[:MAX_FILES_OUT]]
        except (ValueError, RecursionError, msgspec.MsgspecError):
            return [], [OmittedFile("out/", "the files could not be collected")]
        return files, report.omitted[: MAX_OMITTED + 1]

    def _where_mark_may_start(self, data: bytes) -> int:
        # The mark's first byte occurs nowhere else in it, nor in any UTF-8 text.
        start = data.rfind(self._mark[:1], -len(self._mark))
        return start if start >= 0 and self._mark.startswith(data[start:]) else len(data)

    def _after_mark(self, stream: Stream, data: bytes) -> None:
        if stream == "stderr" or len(self._report) > _MAX_REPORT:
            return
        self._report += data
        if self.trailer is None and (line := _TRAILER.match(bytes(self._report[:64]))):
            peak = None if line[2] == b"-" else int(line[2])
            usage = Usage(peak, int(line[3]) > 0, int(line[5]) / 1e6 if line[5] else None)
            self.trailer = Trailer(int(line[1]), usage, line[4] == b"1")
            del self._report[: line.end()]
