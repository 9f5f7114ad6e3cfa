"""Template filters: values as a person reads them."""

import json
import re
import unicodedata
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

# static/wording.js has the same rules, for lines that arrive live.
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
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
    """What a terminal would leave showing: no control codes, and a progress bar's last state."""
    lines = _UNSEEN.sub("", _TO_LINE_START.sub("\r", output)).removesuffix("\n").split("\n")
    return "\n".join(_overtyped(line.rstrip("\r\b").rpartition("\r")[2]) for line in lines)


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
    return instead if is_blank(text) else text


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
    "visible_or": visible_or,
    "duration": duration,
    "moment": moment,
    "prose": prose,
    "json": json.dumps,
}
