"""A long text is kept and shown as its beginning, its end, and how much lies between."""

from msgspec import Struct
from msgspec.structs import replace

from tollbox.contract.feed import RunDetail, TextEnding

ENDING = 4000
_LISTED_LINES, _LISTED_CHARACTERS = 10, 1000


class Abridged(Struct):
    head: str
    gap: str = ""
    """For a reader: how much is left out. Empty if `head` is the whole text."""
    tail: str = ""
    left_out: int = 0
    """The lines in the gap, if it is cut between lines."""


def cut(detail: RunDetail, texts: dict[str, str], beginnings: dict[str, str]) -> RunDetail:
    """`detail` with the texts, by their fields' names, of which it keeps these beginnings."""
    endings = {
        name: _ending(text, len(beginnings[name]))
        for name, text in texts.items()
        if len(beginnings[name]) < len(text)
    }
    return replace(detail, **beginnings, truncated=bool(endings), endings=endings)


def _ending(text: str, kept: int) -> TextEnding:
    start = max(kept, len(text) - ENDING)
    return TextEnding(text[start:], start - kept, text.count("\n", kept, start))


def abridged(head: str, ending: TextEnding | None) -> Abridged:
    """One of a run's texts, cut between lines where it has them."""
    if ending is None:
        return Abridged(head)
    tail, characters = ending.text, ending.omitted_characters
    if not characters:
        return Abridged(head + tail)
    whole_head, whole_tail = head.rpartition("\n")[0], tail.partition("\n")[2]
    if whole_head and whole_tail.strip():
        lines = ending.omitted_lines + 1
        return Abridged(whole_head, _left_out(lines, "line"), whole_tail, lines)
    return Abridged(head, _left_out(characters, "character"), tail)


def shorten(text: Abridged) -> None:
    """To what a list of posts has room for."""
    first, last = text.head.split("\n"), text.tail.split("\n") if text.gap else []
    lines, is_cut_in_a_line = first + last, text.gap and not text.left_out
    if len(lines) > 2 * _LISTED_LINES + 4 and not is_cut_in_a_line:
        head, tail = first[:_LISTED_LINES], (last or first)[-_LISTED_LINES:]
        text.left_out += len(lines) - len(head) - len(tail)
        text.head, text.gap, text.tail = (
            "\n".join(head),
            _left_out(text.left_out, "line"),
            "\n".join(tail),
        )
    whole = text.head + text.tail
    if len(whole) > 3 * _LISTED_CHARACTERS:
        text.head = text.head[:_LISTED_CHARACTERS]
        text.tail = (text.tail or whole)[-_LISTED_CHARACTERS:]
        gap = _left_out(len(whole) - len(text.head) - len(text.tail), "character")
        text.gap = f"over {gap}" if text.gap else gap


def _left_out(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'} left out"
