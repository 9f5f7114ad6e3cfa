"""Amounts of money, which are whole numbers of USDC's smallest unit."""

import re
from decimal import Decimal, InvalidOperation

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
