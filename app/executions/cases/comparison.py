"""Whether what a program printed is the expected output."""

import io
import math
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal

from msgspec import Struct

_TOKEN, _TOKEN_OR_LINE_END = re.compile(rb"\S+"), re.compile(rb"\S+|\n")
_NUMBER = re.compile(rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?")


class Comparison(Struct, frozen=True):
    by: Literal["lines", "tokens", "exact"] = "lines"
    tolerance: float | None = None

    def matches(self, printed: bytes, expected: bytes) -> bool:
        if printed == expected or self.by == "exact":
            return printed == expected
        pairs = zip_longest(self._parts(printed), self._parts(expected))
        return all(got == wanted or self._is_close(got, wanted) for got, wanted in pairs)

    def _parts(self, text: bytes) -> Iterator[bytes]:
        """One at a time, since a list of them could take fifty times the text's memory."""
        if self.by == "lines" and self.tolerance is None:
            return map(bytes.rstrip, io.BytesIO(text.rstrip()))
        pattern = _TOKEN if self.by == "tokens" else _TOKEN_OR_LINE_END
        return (found[0] for found in pattern.finditer(text.rstrip()))

    def _is_close(self, got: bytes | None, wanted: bytes | None) -> bool:
        if self.tolerance is None or not (got and wanted):
            return False
        if not (_NUMBER.fullmatch(got) and _NUMBER.fullmatch(wanted)):
            return False
        difference = abs(float(got) - float(wanted))
        return math.isfinite(difference) and difference <= self.tolerance * max(
            1, abs(float(wanted))
        )
