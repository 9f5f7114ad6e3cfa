"""Passes on a program's output as it is printed."""

import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any

import httpx

from tollbox import answers
from tollbox.answers import Answer
from tollbox.errors import CallbackError, TollboxError

OnOutput = Callable[[str, str], object]
"""Takes "stdout" or "stderr", and a piece of text."""


class Follower:
    """Of one run, over all its tries. The pieces that it passes on add up to the result's."""

    def __init__(self, on_output: OnOutput | None) -> None:
        if inspect.iscoroutinefunction(on_output):
            raise TypeError("on_output is a coroutine function, which needs AsyncClient")
        self._on_output = on_output
        self._failure: Exception | None = None
        self._shown: dict[str, list[str]] = {"stdout": [], "stderr": []}
        self._is_live = on_output is not None
        """False after a gap. The rest then comes from the result."""

    def post(self, http: httpx.Client, url: str, headers: dict[str, str], **options: Any) -> Answer:
        asked = headers | ({"Accept": "text/event-stream"} if self._is_live else {})
        with answers.opened(http, "POST", url, headers=asked, **options) as reply:
            if not reply.headers.get("content-type", "").startswith("text/event-stream"):
                reply.read()
                return answers.read(reply)
            try:
                return self._follow(reply)
            finally:
                self._is_live = False

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        for stream, pieces in self._shown.items():
            # If the program had to be run again, it may have printed something else.
            if self._on_output and (rest := result[stream].removeprefix("".join(pieces))):
                self._show(stream, rest)
        if self._failure:
            raise CallbackError(self._failure, result) from self._failure
        return result

    def _show(self, stream: str, text: str) -> None:
        """A callback that fails must not cost a result that is paid for."""
        try:
            if self._on_output:
                self._on_output(stream, text)
        except Exception as error:
            self._on_output, self._failure = None, error

    def _follow(self, reply: httpx.Response) -> Answer:
        for name, data in _events(reply):
            if name in ("result", "error"):
                return Answer(200 if name == "result" else 500, data)
            self._is_live &= name != "missed"
            if name == "output" and self._is_live:
                self._shown[data["stream"]].append(data["text"])
                self._show(data["stream"], data["text"])
        raise TollboxError("no_answer", "the stream ended before its result")


def _events(reply: httpx.Response) -> Iterator[tuple[str, Any]]:
    """Not by `iter_lines`, which also ends a line at U+2028."""
    name, unended = "", bytearray()
    for chunk in reply.iter_bytes():
        *ends, start = chunk.split(b"\n")
        for end in ends:
            field, _, value = (unended + end).partition(b": ")
            unended.clear()
            if field == b"event":
                name = value.decode().strip()
            elif field == b"data":
                yield name, json.loads(value)
        unended += start
