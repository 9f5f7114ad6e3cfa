"""Sizes, amounts of money and times, and how each is written."""

import re
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation

MIB = 1024 * 1024
UNITS_PER_DOLLAR = 10**6


def atomic(amount: object) -> int:
    """Dollars as USDC's atomic units. Raises ValueError."""
    try:
        units = Decimal(str(amount).strip().removeprefix("$")) * UNITS_PER_DOLLAR
        if 0 < units < 10**15 and units == int(units):
            return int(units)
    except (InvalidOperation, ArithmeticError):
        pass
    raise ValueError("an amount of dollars above 0, with at most six decimals")


def dollars(units: int) -> str:
    """Exact, with at least two decimals."""
    return re.sub(r"0{1,4}$", "", f"{Decimal(units) / UNITS_PER_DOLLAR:.6f}")


def iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
