"""Conditional and range requests for files, as RFC 9110 has them."""

import re
from collections.abc import Mapping
from email.utils import formatdate, mktime_tz, parsedate_tz

from app.workspaces.filesystem import Facts
from app.workspaces.guest_replies import PreconditionError
from tollbox.contract.errors import ApiError

CONDITIONS = frozenset({"if-match", "if-none-match", "if-modified-since", "if-unmodified-since"})


class RangeError(ApiError):
    status = 416

    def __init__(self, size: int) -> None:
        super().__init__("range_not_satisfiable", f"The range is outside the file's {size} bytes.")
        self.headers = {"content-range": f"bytes */{size}"}


def validators(facts: Facts) -> dict[str, str]:
    return {"etag": f'"{facts.version}"', "last-modified": formatdate(facts.modified, usegmt=True)}


def _matches(tags: str, facts: Facts | None) -> bool:
    listed = {tag.strip() for tag in tags.split(",")}
    return facts is not None and bool(listed & {"*", validators(facts)["etag"]})


def _is_newer(facts: Facts | None, date: str) -> bool | None:
    """None if there is no file, or no date that can be read."""
    try:
        parsed = parsedate_tz(date)
        return int(facts.modified) > mktime_tz(parsed) if facts and parsed else None
    except (ValueError, OverflowError):
        return None


def is_current(headers: Mapping[str, str], facts: Facts | None, *, writing: bool = False) -> bool:
    """Whether the client already has this version. Raises PreconditionError."""
    if "if-match" in headers:
        has_changed = not _matches(headers["if-match"], facts)
    else:
        has_changed = bool(_is_newer(facts, headers.get("if-unmodified-since", "")))
    if has_changed:
        raise PreconditionError("precondition_failed", "The file is not the version you expect.")
    if "if-none-match" not in headers:
        return _is_newer(facts, headers.get("if-modified-since", "")) is False
    is_known = _matches(headers["if-none-match"].replace("W/", ""), facts)
    if is_known and writing:
        raise PreconditionError("precondition_failed", "The file exists already.")
    return is_known


def wanted_part(headers: Mapping[str, str], facts: Facts) -> range | None:
    """None for the whole file, which also answers several ranges, or one that cannot be read."""
    found = re.fullmatch(r"bytes=\s*([0-9]{0,30})-([0-9]{0,30})", headers.get("range", ""), re.I)
    if not found or headers.get("if-range") not in (None, *validators(facts).values()):
        return None
    first, last = found.groups()
    if not (first or last) or (first and last and int(last) < int(first)):
        return None
    whole = range(facts.size)
    if first:
        part = whole[int(first) : int(last) + 1 if last else None]
    else:
        part = whole[max(0, facts.size - int(last)) :]
    if not part:
        raise RangeError(facts.size)
    return part
