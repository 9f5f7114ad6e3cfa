"""Template filters: values as a person reads them."""

import itertools
import json
import re
import unicodedata
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

# static/wording.js has the same rules, for lines that arrive live.
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_UP = re.compile(r"\x1b\[(\d{0,3})A")
_COLUMNS = re.compile(r"(?m)^(?>[^\n]{0,80}?\S(?:(?<![.!?]) {2}|\t| ?[|\u2502])){2}")
_STEERING = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_INITIAL = re.compile(r"[\U0001f1e6-\U0001f1ff]{2}|\S")
_UNSEEN = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]?"  # Colours and cursor movements.
    r"|\x1b[]PX^_][^\x07\x1b\n]*"  # Links, titles and other strings for the terminal.
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]"
)
# Letters and symbols that are drawn as nothing.
_FILLERS = set("\u115f\u1160\u2800\u3164\uffa0")
_INVISIBLE = ("Zs", "Zl", "Zp", "Cc", "Cf", "Mn")


def screen(output: str) -> str:
    """What a terminal would leave showing: no control codes, and progress bars' last states."""
    rows: list[list[str]] = [[]]
    at, parts = 0, _UP.split(_TO_LINE_START.sub("\r", output))
    for text, up in itertools.zip_longest(parts[::2], parts[1::2]):
        first, *others = _UNSEEN.sub("", text).split("\n")
        rows[at].append(first)
        for line in others:
            if (at := at + 1) == len(rows):
                rows.append([])
            rows[at].append(f"\r{line}")
        at = at if up is None else max(0, at - int(up or 1))
    shown = "\n".join(_overtyped("".join(it).rstrip("\r\b").rpartition("\r")[2]) for it in rows)
    return shown.rstrip() if parts[1:] else shown.removesuffix("\n")


def is_table(text: str) -> bool:
    """Whether it has columns, which wrapping would jumble."""
    return len(_COLUMNS.findall(text)) > 1


def _overtyped(line: str) -> str:
    shown: list[str] = []
    cursor = 0
    for typed in line.split("\b"):
        shown[cursor : cursor + len(typed)] = typed
        cursor = max(0, cursor + len(typed) - 1)
    return "".join(shown)


def is_blank(text: str) -> bool:
    """Whether a reader would see nothing of it."""
    return all(unicodedata.category(each) in _INVISIBLE for each in set(text) - _FILLERS)


def visible_or(text: str, instead: str) -> str:
    """Without the characters that reorder text, which names could once have."""
    return instead if is_blank(text) else _STEERING.sub("", text)


def initial(name: str) -> str:
    """A flag is two characters."""
    return next((it.upper() for it in _INITIAL.findall(name) if not is_blank(it)), "?")


def duration(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:.1f} s"
    return f"{milliseconds:.{1 if milliseconds < 10 else 0}f} ms"


def moment(iso: str) -> Markup:
    at = datetime.fromisoformat(iso)
    return Markup('<time datetime="{}">{}</time>').format(iso, f"{at.day} {at:%b %Y, %H:%M} UTC")


def prose(text: str) -> Markup:
    """For our own descriptions, in which backticks mark code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


FILTERS: dict[str, Callable[..., Any]] = {
    "screen": screen,
    "is_table": is_table,
    "initial": initial,
    "visible_or": visible_or,
    "duration": duration,
    "moment": moment,
    "prose": prose,
    "json": json.dumps,
}
