"""Sizes and times."""

from datetime import UTC, datetime

MIB = 1024 * 1024


def iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
