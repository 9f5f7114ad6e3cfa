"""Publishes one run to its watchers, line by line."""

import asyncio
import time
from collections import deque
from typing import Self

from app.agents.registry import Agent
from app.feed import figures
from app.feed.events import Hub
from app.sandbox.program import Outcome, Program, Stream
from app.units import iso

# An event must fit PostgreSQL's 8,000 bytes for a notification, at six bytes a character.
LONGEST_LINE = 1000
LINES_PER_SECOND = 200
BURST_LINES = 1000
LAST_LINES = 50
"""Of lines that come too fast, this many of the latest are shown late rather than skipped."""
_PROGRESS_SECONDS = 0.2


def _pieces(line: str) -> list[str]:
    if len(line) > LONGEST_LINE:  # A progress bar's earlier states make room for its latest.
        line = line[line.rstrip("\r").rfind("\r") + 1 :]
    return [line[at : at + LONGEST_LINE] for at in range(0, len(line) or 1, LONGEST_LINE)]


class RunPublisher:
    def __init__(self, hub: Hub, run_id: str, agent: Agent, program: Program) -> None:
        self._hub, self._agent, self._program = hub, agent, program
        self._run_id = run_id
        self._about = {"executionId": run_id, "agentId": agent.id, "private": agent.private}
        self._partial: dict[Stream, str] = {"stdout": "", "stderr": ""}
        self._partial_shown = self._partial.copy()
        self._stalled: set[Stream] = set()
        """The streams whose line has been unfinished since the timer was set."""
        self._held: deque[tuple[Stream, str]] = deque(maxlen=LAST_LINES)
        self._timer: asyncio.TimerHandle | None = None
        self._allowed, self._allowed_at = float(BURST_LINES), time.monotonic()
        self._number = self._skipped = 0
        self.outcome: Outcome | None = None

    def __enter__(self) -> Self:
        language, started = self._program.language.name, iso(time.time())
        self._publish("execution_start", agentName=self._agent.name, language=language, at=started)
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for stream, rest in self._partial.items():
            if rest:
                self._add(stream, rest)
        self._send_held()
        if self.outcome is None:
            self._publish("execution_complete", status="interrupted", success=False)
            return
        images = figures.chosen(self.outcome.files, private=self._agent.private)
        self._publish(
            "execution_complete",
            status=self.outcome.status,
            success=self.outcome.status == "ok",
            exitCode=self.outcome.exit_code,
            executionTime=self.outcome.milliseconds,
            figures=figures.paths(self._run_id, images),
        )

    def on_output(self, stream: Stream, text: str) -> None:
        self._catch_up()
        # The middle of a flood is only counted, never split into lines.
        room = 0 if self._held else int(self._allowed)
        *first, rest = (self._partial[stream] + text).split("\n", room)
        *last, partial = rest.rsplit("\n", LAST_LINES + 1)
        self._add_lines(stream, first)
        if len(last) > LAST_LINES:
            self._skipped += len(self._held) + last.pop(0).count("\n") + 1
            self._held.clear()
        self._add_lines(stream, last)
        *full, self._partial[stream] = _pieces(partial)
        self._add_lines(stream, full)
        self._tick_soon()

    def _add_lines(self, stream: Stream, lines: list[str]) -> None:
        for line in lines:
            for piece in _pieces(line):
                self._add(stream, piece)

    def _add(self, stream: Stream, line: str) -> None:
        self._stalled.discard(stream)
        self._skipped += len(self._held) == LAST_LINES
        self._held.append((stream, line))
        if self._allowed >= len(self._held):
            self._send_held()

    def _catch_up(self) -> None:
        now = time.monotonic()
        earned = (now - self._allowed_at) * LINES_PER_SECOND
        self._allowed, self._allowed_at = min(self._allowed + earned, BURST_LINES), now
        if self._allowed >= len(self._held):
            self._send_held()

    def _send_held(self) -> None:
        if self._skipped:
            self._publish("missed", count=self._skipped)
            self._number, self._skipped = self._number + self._skipped, 0
        while self._held:
            stream, line = self._held.popleft()
            self._allowed -= 1
            self._number += 1
            self._partial_shown[stream] = ""
            self._publish("execution_line", stream=stream, number=self._number, line=line)

    def _tick_soon(self) -> None:
        if self._timer is None and (self._held or self._partial != self._partial_shown):
            self._stalled = {stream for stream, line in self._partial.items() if line}
            self._timer = asyncio.get_running_loop().call_later(_PROGRESS_SECONDS, self._tick)

    def _tick(self) -> None:
        """Shows what is waiting, although the program prints no more."""
        self._timer = None
        if self.outcome is not None:
            return
        self._catch_up()
        for stream, line in self._partial.items():
            # Python writes a line and its newline separately, and a tick may fall between them.
            is_progress = stream in self._stalled or "\r" in line
            if is_progress and not self._held and line != self._partial_shown[stream]:
                self._partial_shown[stream] = line
                self._publish("execution_progress", stream=stream, line=line)
        self._tick_soon()

    def _publish(self, kind: str, **facts: object) -> None:
        self._hub.publish({"type": kind, **self._about, **facts})
