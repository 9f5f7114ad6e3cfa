"""What a shell has printed lately, from which a terminal that joins can draw its screen."""

import re

KEPT = 256 * 1024
_MODE = re.compile(rb"\x1b\[\?(\d{1,4}(?:;\d{1,4}){0,9})([hl])")
# A terminal answers these, and a second answer would be taken for typing.
_QUESTION = re.compile(
    rb"\x1b(?:\[[>=?]?[\d;]*(?:[cnt]|\$p)|\[>\d*q|Z|\][\d;]+\?(?:\x07|\x1b\\)|P[$+]q[^\x1b]*\x1b\\)"
)

# A terminal says whether it has the focus each time that this mode is switched on.
_FOCUS = b"1004"


def _without_focus(found: re.Match[bytes]) -> bytes:
    others = [each for each in found[1].split(b";") if each != _FOCUS]
    return b"\x1b[?%s%s" % (b";".join(others), found[2]) if others else b""


class Screen:
    def __init__(self) -> None:
        self._recent = bytearray()
        # Such as an editor's alternate screen, as they were before what is kept.
        self._modes: dict[bytes, bytes] = {}
        self.end = 0
        """How many bytes were ever printed."""

    def add(self, data: bytes) -> None:
        self._recent += data
        self.end += len(data)
        if len(self._recent) > 2 * KEPT:
            cut = self._recent.find(b"\n", -KEPT - 4096, -KEPT) + 1 or -KEPT
            for numbers, state in _MODE.findall(bytes(self._recent[:cut])):
                self._modes |= dict.fromkeys(numbers.split(b";"), state)
            del self._recent[:cut]

    def since(self, position: int) -> bytes:
        return bytes(self._recent[max(0, len(self._recent) - self.end + position) :])

    def replay(self) -> bytes:
        modes = b"".join(b"\x1b[?%s%s" % each for each in self._modes.items())
        whole = modes + _QUESTION.sub(b"", self._recent)
        focus = [state for numbers, state in _MODE.findall(whole) if _FOCUS in numbers.split(b";")]
        return _MODE.sub(_without_focus, whole) + (b"\x1b[?%sh" % _FOCUS) * (focus[-1:] == [b"h"])
