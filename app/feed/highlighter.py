"""Code as HTML for pages. Whatever cannot be highlighted in time is shown plain."""

import asyncio
import itertools
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import structlog
from markupsafe import Markup, escape

from app.sandbox.languages import LANGUAGES

log = structlog.get_logger()

MOST_OF_ONE = 32_000
MOST_IN_A_PAGE = 200_000
_MOST_CACHED = 8_000_000
_WAIT_SECONDS, _PROCESS_SECONDS = 3, 10
_LEXER = [sys.executable, "-P", str(Path(__file__).with_name("lexer.py"))]

Source = tuple[str, str]
"""A language's name, and code."""


class Highlighter:
    def __init__(self) -> None:
        self._cache: dict[Source, Markup] = {}
        self._cached = 0
        self._one_process = asyncio.Lock()

    async def highlight(self, sources: list[Source]) -> list[Markup]:
        starts = [(language, code[:MOST_OF_ONE]) for language, code in sources]
        totals = itertools.accumulate(len(code) for _, code in starts)
        wanted = starts[: sum(total <= MOST_IN_A_PAGE for total in totals)]
        if self._missing(wanted):
            await self._fill(wanted)
        marked = (self._cache.get(start) for start in wanted)
        return [
            escape(code) if html is None else html + code[MOST_OF_ONE:]
            for (_, code), html in itertools.zip_longest(sources, marked)
        ]

    def _missing(self, sources: list[Source]) -> list[Source]:
        return [each for each in dict.fromkeys(sources) if each[1] and each not in self._cache]

    async def _fill(self, sources: list[Source]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS) as waiting, self._one_process:
                waiting.reschedule(None)
                if self._cached > _MOST_CACHED:
                    self._cache, self._cached = {}, 0
                if missing := self._missing(sources):
                    found = await asyncio.to_thread(_lex, missing)
                    self._cache |= found
                    self._cached += sum(len(code) + len(html) for (_, code), html in found.items())


def _lex(sources: list[Source]) -> dict[Source, Markup]:
    files = {name: language.main for name, language in LANGUAGES.items()}
    asked = json.dumps([(name, files.get(name, ""), code) for name, code in sources])
    try:
        done = subprocess.run(
            _LEXER, input=asked.encode(), capture_output=True, timeout=_PROCESS_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        log.warning("highlighting_failed", exc_info=True)
        return {}
    answers = zip(sources, map(json.loads, done.stdout.splitlines()), strict=False)
    return {source: Markup(html) if html else escape(source[1]) for source, html in answers}
