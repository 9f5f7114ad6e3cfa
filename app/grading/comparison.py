"""Whether what a program printed or returned is what was expected."""

import io
import json
import re
from collections.abc import Iterator
from decimal import MAX_EMAX, MIN_EMIN, ROUND_UP, Context, Decimal
from itertools import zip_longest
from typing import Literal

from msgspec import Struct

_TOKEN, _TOKEN_OR_LINE_END = re.compile(rb"\S+"), re.compile(rb"\S+|\n")
# Brackets, commas and the like end a number. A letter or a second point makes it part of a word.
_PIECE = re.compile(rb"[-+.\w]+|[^-+.\w]+")
# Decimal takes no longer exponent.
_NUMBER = re.compile(rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?(?=\d)0*+\d{0,17})?")
_INTEGER = re.compile(rb"[-+]?(\d++)")
_FLOAT_DIGITS = 17


class Comparison(Struct, frozen=True):
    by: Literal["lines", "tokens", "exact"] = "lines"
    tolerance: float | None = None

    def matches(self, printed: bytes, expected: bytes) -> bool:
        if printed == expected or self.by == "exact":
            return printed == expected
        pairs = zip_longest(self._parts(printed), self._parts(expected))
        return all(got == wanted or self._is_close(got, wanted) for got, wanted in pairs)

    def returns(self, returned: bytes, expected: bytes) -> bool:
        """Both are JSON. A list's order counts, an object's does not, and 1 is 1.0 but not true."""
        if returned == expected:
            return True
        # A solution must not make the server parse far more than its caller did.
        if returned.count(b",") > 2 * expected.count(b",") or returned.count(
            b"["
        ) > 2 * expected.count(b"["):
            return False
        try:
            return self._is_same(json.loads(returned), json.loads(expected))
        except (ValueError, RecursionError):
            return False

    def _is_same(self, got: object, wanted: object) -> bool:
        if isinstance(got, list) and isinstance(wanted, list):
            return len(got) == len(wanted) and all(map(self._is_same, got, wanted))
        if isinstance(got, dict) and isinstance(wanted, dict):
            return got.keys() == wanted.keys() and all(
                self._is_same(got[k], wanted[k]) for k in got
            )
        if {type(got), type(wanted)} <= {int, float}:
            return got == wanted or self._is_close(repr(got).encode(), repr(wanted).encode())
        return type(got) is type(wanted) and got == wanted

    def _parts(self, text: bytes) -> Iterator[bytes]:
        """One at a time, since a list of them could take fifty times the text's memory."""
        if self.by == "lines" and self.tolerance is None:
            return map(bytes.rstrip, io.BytesIO(text.rstrip()))
        pattern = _TOKEN if self.by == "tokens" else _TOKEN_OR_LINE_END
        return (found[0] for found in pattern.finditer(text.rstrip()))

    def _is_close(self, got: bytes | None, wanted: bytes | None) -> bool:
        if self.tolerance is None or not (got and wanted):
            return False
        pieces = ((found[0] for found in _PIECE.finditer(each)) for each in (got, wanted))
        return all(
            ours == theirs or _is_within(ours, theirs, self.tolerance)
            for ours, theirs in zip_longest(*pieces, fillvalue=b"")
        )


def _is_within(got: bytes, wanted: bytes, tolerance: float) -> bool:
    if not (_NUMBER.fullmatch(got) and _NUMBER.fullmatch(wanted)):
        return False
    value, target = Decimal(got.decode()), Decimal(wanted.decode())
    if (digits := _INTEGER.fullmatch(got)) and (wanted_digits := _INTEGER.fullmatch(wanted)):
        return value == target and digits[1] == wanted_digits[1]  # 0101 is not 101.
    # The margin fits this precision, so a difference that is rounded up exceeds it only if the
    # exact one does. The exact one could have as many digits as an exponent says.
    context = Context(len(wanted) + _FLOAT_DIGITS, ROUND_UP, MIN_EMIN, MAX_EMAX)
    margin = context.multiply(Decimal(repr(tolerance)), max(Decimal(1), target.copy_abs()))
    if _INTEGER.fullmatch(wanted):  # A share of a large count must not let the next one pass.
        margin = min(margin, max(Decimal("0.5"), Decimal(repr(tolerance))))
    return context.subtract(value, target).copy_abs() <= margin
