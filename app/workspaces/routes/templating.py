"""Fills in the templates of a workspace's pages."""

import re
import unicodedata
from pathlib import Path
from typing import Any

from app.units import MIB
from app.web.frame.rendering import templates
from app.workspaces import shells
from app.workspaces.pricing import price_of
from app.workspaces.routes.context import WorkspaceContext
from tollbox.contract.money import dollars

# Control characters, invisible spaces, and those that reorder text. Names do need joiners.
_MISLEADING = re.compile(r"[\x00-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ufeff]")


def _size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    return f"{count / 1024:.1f} KiB" if count < MIB else f"{count / MIB:.1f} MiB"


def _visible(text: str) -> str:
    """Spells out the characters that could hide or reorder a part of a command."""
    return "".join(
        each
        if each == " " or unicodedata.category(each)[0] not in "CZ"
        else each.encode("unicode_escape").decode()
        for each in text
    )


def _readable(name: str) -> str:
    return _MISLEADING.sub(lambda found: _visible(found[0]), name)


TEMPLATES = templates(Path(__file__).parent.parent / "templates")
TEMPLATES.filters |= {"size": _size, "visible": _visible, "readable": _readable}


def render(context: WorkspaceContext, name: str, /, **facts: Any) -> bytes:
    settings, tier = context.hosting.settings, context.workspace.tier
    known = {
        "context": context,
        "base": context.base,
        "tier": tier,
        "launchers": {command: title for command, (title, _) in shells.LAUNCHERS.items()},
        "idle_minutes": f"{settings.workspace_idle_minutes:g}",
        "days": f"{settings.workspace_days:g}",
        "hosts": f"{settings.allowed_hosts},{settings.private_hosts}".replace(",", " ").split(),
        "minutes": f"{settings.workspace_minutes:g}",
        "price": dollars(price_of(settings, tier)),
        "service_url": settings.url,
    }
    return TEMPLATES.get_template(name).render(known | facts).encode()
