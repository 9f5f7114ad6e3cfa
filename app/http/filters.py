"""Template filters: values as a person reads them."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def screen(output: str) -> str:
    """What a terminal would leave showing: no colour codes, and a progress bar's last state."""
    lines = _ESCAPES.sub("", output).removesuffix("\n").split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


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
    "duration": duration,
    "moment": moment,
    "prose": prose,
    "json": json.dumps,
}
