"""Keeps requests and documents to the tiers that this server offers."""

from collections.abc import Collection
from typing import Any

from app.sandbox.tiers import TIERS, usual_tier
from tollbox.contract.errors import InvalidError


def check_offered(tier: object, offered: Collection[str]) -> None:
    """Goes before the schema, whose refusal would name every tier. Raises InvalidError."""
    if len(offered) < len(TIERS) and str(tier).strip().lower() not in offered:
        message = f"tier must be one of {', '.join(offered)}: this server has room for no other."
        raise InvalidError("invalid_request", message)


def fill_in_tier(fields: dict[str, Any], offered: Collection[str]) -> None:
    """Gives a request that names no tier the usual one. Raises InvalidError."""
    if fields.get("tier") is None:
        fields["tier"] = usual_tier(offered)
    check_offered(fields["tier"], offered)


def narrowed(document: Any, offered: Collection[str]) -> Any:
    """A copy of a schema, or of JSON that holds some, in which each `tier` is one on offer."""
    if isinstance(document, list):
        return [narrowed(each, offered) for each in document]
    if not isinstance(document, dict):
        return document
    copy = {name: narrowed(each, offered) for name, each in document.items()}
    match copy.get("tier"):
        case {"enum": _}:
            copy["tier"]["enum"] = list(offered)
        case str(example) if example not in offered:
            copy["tier"] = usual_tier(offered)
    return copy
