"""Publishes one run to its watchers, line by line."""

import time
from typing import Self

from app.agents.registry import Agent
from app.feed.events import Hub
from app.sandbox.program import Outcome, Program, Stream
from app.units import iso

# An event must fit PostgreSQL's 8,000 bytes for a notification, at six bytes a character.
LONGEST_LINE = 1000
LINES_PER_SECOND = 200
BURST_LINES = 1000


class RunPublisher:
    def __init__(self, hub: Hub, run_id: str, agent: Agent, program: Program) -> None:
        self._hub, self._agent, self._program = hub, agent, program
        self._about = {"executionId": run_id, "agentId": agent.id, "private": agent.private}
        self._partial: dict[Stream, str] = {"stdout": "", "stderr": ""}
        self._allowed, self._allowed_at = float(BURST_LINES), time.monotonic()
        self._number = self._skipped = 0
        self.outcome: Outcome | None = None

    def __enter__(self) -> Self:
        language, started = self._program.language.name, iso(time.time())
        self._publish("execution_start", agentName=self._agent.name, language=language, at=started)
        return self

    def __exit__(self, *_: object) -> None:
        for stream, rest in self._partial.items():
            if rest:
                self.on_output(stream, "\n")
        self._report_skipped()
        if self.outcome is None:
            self._publish("execution_complete", status="interrupted", success=False)
            return
        self._publish(
            "execution_complete",
            status=self.outcome.status,
            success=self.outcome.status == "ok",
            exitCode=self.outcome.exit_code,
            executionTime=self.outcome.milliseconds,
        )

    def on_output(self, stream: Stream, text: str) -> None:
        now = time.monotonic()
        earned = (now - self._allowed_at) * LINES_PER_SECOND
        self._allowed, self._allowed_at = min(self._allowed + earned, BURST_LINES), now
        text, start = self._partial[stream] + text, 0
        while self._allowed >= 1:
            end = text.find("\n", start, start + LONGEST_LINE + 1)
            if end < 0 and len(text) - start <= LONGEST_LINE:
                break
            self._line(stream, text[start : end if end >= 0 else start + LONGEST_LINE])
            start = end + 1 if end >= 0 else start + LONGEST_LINE
        else:
            skipped = text.count("\n", start)
            start = max(start, text.rfind("\n") + 1)
            if len(text) - start > LONGEST_LINE:
                skipped, start = skipped + 1, len(text)
            self._skipped += skipped
            self._number += skipped
        self._partial[stream] = text[start:]

    def _line(self, stream: Stream, line: str) -> None:
        self._report_skipped()
        self._allowed -= 1
        self._number += 1
        self._publish("execution_line", stream=stream, number=self._number, line=line)

    def _report_skipped(self) -> None:
        if self._skipped:
            self._publish("missed", count=self._skipped)
            self._skipped = 0

    def _publish(self, kind: str, **facts: object) -> None:
        self._hub.publish({"type": kind, **self._about, **facts})
