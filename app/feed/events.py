"""Hands events to watchers. Publishing never waits, and no watcher's backlog grows unbounded."""

import asyncio
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Awaitable, Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct

from tollbox.contract.feed import RecordedRun

BACKLOG = 2000
REPLAYED_LINES = 200
# A run whose replica died never completes.
_LONGEST_RUN_SECONDS = 400
DELETED_SECONDS = 900
"""How long a deletion is remembered, which is longer than its run can go on."""

Event = dict[str, Any]


class _Running(Struct):
    since: float
    start: Event
    lines: deque[Event]
    told: int = 0
    """How many of its lines have been shown, or counted as missed."""
    unfinished: dict[str, Event] = {}
    """By stream, the line that is being printed."""

    def notice(self, count: int) -> Event:
        about = {name: self.start[name] for name in ("executionId", "agentId", "private")}
        return {"type": "missed", **about, "count": count}

    def recap(self, most_lines: int) -> list[Event]:
        shown = list(self.lines)[-most_lines:]
        earlier = self.told - len(shown)
        notices = [self.notice(earlier)] if earlier else []
        return [self.start, *notices, *shown, *self.unfinished.values()]


def _channels(event: Event) -> list[str]:
    own = [f"agent:{event['agentId']}"]
    if event.get("private"):
        return own
    if event["type"] in ("execution_line", "execution_progress", "missed"):
        return ["live", *own]
    return ["feed", "live", *own] if event["type"].startswith("execution_") else ["feed", *own]


def _frame(channel: str, event: Event) -> str:
    return msgspec.json.encode({"type": event["type"], "channel": channel, "data": event}).decode()


def _subjects(event: Event) -> list[str]:
    """The ids of what it tells of. A comment goes with its post, but a post outlasts its run."""
    return [event["id"], event.get("postId", "")] if "id" in event else [event["executionId"]]


class _Message(Struct, frozen=True):
    channel: str
    event: Event
    frame: str | None = None


class Inbox:
    """One watcher's messages. When it is full the oldest go, and the watcher is told."""

    def __init__(self, deleted: Container[str]) -> None:
        self.agent_id: str | None = None
        self.check_key: Callable[[], Awaitable[str | None]] | None = None
        """Asked before each private event. It may return an error to send in the event's place."""
        self.channels: set[str] = set()
        self._deleted = deleted
        self._messages: deque[str | _Message] = deque(maxlen=BACKLOG)
        self._missed = 0
        self._has_messages = asyncio.Event()

    def put(self, message: str | _Message) -> None:
        """A frame, or an event. Either may be shared with other watchers' inboxes."""
        self._missed += len(self._messages) == BACKLOG
        self._messages.append(message)
        self._has_messages.set()

    def may_see(self, event: Event) -> bool:
        return not event.get("private") or event["agentId"] == self.agent_id

    async def next(self) -> str:
        while True:
            while not self._messages:
                self._has_messages.clear()
                await self._has_messages.wait()
            if self._missed:
                missed, self._missed = self._missed, 0
                notice = {"type": "missed", "data": {"type": "missed", "count": missed}}
                return msgspec.json.encode(notice).decode()
            message = self._messages.popleft()
            if frame := message if isinstance(message, str) else await self._if_allowed(message):
                return frame

    async def _if_allowed(self, message: _Message) -> str | None:
        """While an event waited, the key may have been taken back, or its subject deleted."""
        event = message.event
        is_deleted = any(each in self._deleted for each in _subjects(event))
        if not self.may_see(event) or (is_deleted and not event["type"].endswith("_deleted")):
            return None
        error = await self.check_key() if event.get("private") and self.check_key else None
        return error or message.frame or _frame(message.channel, event)


class Hub:
    def __init__(self) -> None:
        self.relay: Callable[[Event], None] | None = None
        """Takes an event to the other replicas."""
        self.watchers = 0
        self._inboxes: defaultdict[str, set[Inbox]] = defaultdict(set)
        self._running: dict[str, _Running] = {}
        self._deleted: OrderedDict[str, float] = OrderedDict()

    @contextmanager
    def watch(self) -> Iterator[Inbox]:
        inbox = Inbox(self._deleted)
        self.watchers += 1
        try:
            yield inbox
        finally:
            self.watchers -= 1
            for channel in list(inbox.channels):
                self.unsubscribe(inbox, channel)

    def subscribe(self, inbox: Inbox, channel: str) -> None:
        """Starts with the runs in progress, and the last of what each has printed."""
        if channel in inbox.channels:
            return
        inbox.channels.add(channel)
        self._inboxes[channel].add(inbox)
        self._forget_dead_runs()
        seen = [
            run
            for run in self._running.values()
            if channel in _channels(run.start) and inbox.may_see(run.start)
        ]
        for run in seen:
            for event in run.recap(max(1, BACKLOG // 2 // len(seen))):
                if channel in _channels(event):
                    inbox.put(_Message(channel, event))

    def unsubscribe(self, inbox: Inbox, channel: str) -> None:
        inbox.channels.discard(channel)
        self._inboxes[channel].discard(inbox)
        if not self._inboxes[channel]:
            del self._inboxes[channel]

    def so_far(self, run_id: str, reader: str | None) -> RecordedRun | None:
        """The last lines of a run that is still going, if this reader may see it."""
        run = self._running.get(run_id)
        if run is None or (run.start["private"] and run.start["agentId"] != reader):
            return None
        output = "".join(f"{event['line']}\n" for event in run.lines)
        return RecordedRun(
            execution_id=run_id,
            agent_id=run.start["agentId"],
            language=run.start["language"],
            status="running",
            private=run.start["private"],
            created_at=run.start["at"],
            output=output + "\n".join(event["line"] for event in run.unfinished.values()),
            omitted_lines=run.told - len(run.lines),
        )

    def publish(self, event: Event) -> None:
        self.deliver(event)
        if self.relay is not None:
            self.relay(event)

    def deliver(self, event: Event) -> None:
        """To this replica's watchers."""
        if (subject := _subjects(event)[0]) in self._deleted:
            return
        if event["type"].endswith("_deleted"):
            self._note_deleted(subject)
            # Until a run has a record, only its start says whether it is private.
            if run := self._running.pop(subject, None):
                event = event | {"private": run.start["private"]}
        self._remember(event)
        for channel in _channels(event):
            if inboxes := self._inboxes.get(channel):
                message = _Message(channel, event, _frame(channel, event))
                for inbox in inboxes:
                    if inbox.may_see(event):
                        inbox.put(message)

    def _note_deleted(self, subject: str) -> None:
        self._deleted[subject] = now = time.monotonic()
        while next(iter(self._deleted.values())) < now - DELETED_SECONDS:
            self._deleted.popitem(last=False)

    def _remember(self, event: Event) -> None:
        match event["type"]:
            case "execution_start":
                self._forget_dead_runs()
                lines: deque[Event] = deque(maxlen=REPLAYED_LINES)
                self._running[event["executionId"]] = _Running(time.monotonic(), event, lines)
            case "execution_line" if run := self._running.get(event["executionId"]):
                if (lost_on_the_way := event["number"] - run.told - 1) > 0:
                    self.deliver(run.notice(lost_on_the_way))
                run.told = event["number"]
                run.lines.append(event)
                run.unfinished.pop(event["stream"], None)
            case "execution_progress" if run := self._running.get(event["executionId"]):
                run.unfinished[event["stream"]] = event
            case "missed" if run := self._running.get(event["executionId"]):
                run.told += event["count"]
            case "execution_complete":
                self._running.pop(event["executionId"], None)

    def _forget_dead_runs(self) -> None:
        oldest = time.monotonic() - _LONGEST_RUN_SECONDS
        self._running = {name: run for name, run in self._running.items() if run.since > oldest}
