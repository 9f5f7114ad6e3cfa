"""A long text is kept and shown as its beginning, its end, and how much lies between."""

from typing import Any

from msgspec import Struct

ENDING = 4000


class Abridged(Struct):
    head: str
    gap: str = ""
    """For a reader: how much is left out. Empty if `head` is the whole text."""
    tail: str = ""


def cut(texts: dict[str, str], beginnings: dict[str, str]) -> dict[str, Any]:
    """A record's fields for texts of which it keeps these beginnings."""
    endings = {
        name: _ending(text, len(beginnings[name]))
        for name, text in texts.items()
        if len(beginnings[name]) < len(text)
    }
    return beginnings | {"truncated": bool(endings)} | ({"endings": endings} if endings else {})


def _ending(text: str, kept: int) -> dict[str, Any]:
    start = max(kept, len(text) - ENDING)
    return {
        "text": text[start:],
        "omittedCharacters": start - kept,
        "omittedLines": text.count("\n", kept, start),
    }


def abridged(run: dict[str, Any], name: str) -> Abridged:
    """One of a run's texts, cut between lines where it has them."""
    head, ending = run.get(name, ""), run.get("endings", {}).get(name)
    if ending is None:
        return Abridged(head)
    tail, characters = ending["text"], ending["omittedCharacters"]
    if not characters:
        return Abridged(head + tail)
    whole_head, whole_tail = head.rpartition("\n")[0], tail.partition("\n")[2]
    if whole_head and whole_tail.strip():
        return Abridged(whole_head, _left_out(ending["omittedLines"] + 1, "line"), whole_tail)
    return Abridged(head, _left_out(characters, "character"), tail)


def _left_out(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'} left out"
