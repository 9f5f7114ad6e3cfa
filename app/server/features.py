"""The optional features. To do without one for good, delete each line here that names it."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from app.compat.e2b import opening as e2b  # It needs workspaces.
from app.feature import Core, Feature
from app.feed.opening import open_feed
from app.sandbox.choice import Isolation
from app.settings import Settings
from app.workspaces import for_sale as workspaces

DOCTORS: dict[str, Callable[[Settings, Isolation], Awaitable[str]]] = {
    "workspaces": workspaces.doctor,
}
"""What `tollbox doctor` tries."""


async def open_optional(stack: AsyncExitStack, core: Core) -> list[Feature]:
    """Those that the settings leave on."""
    opened = [
        await open_feed(stack, core),
        await workspaces.open_feature(stack, core, e2b.open_routes),
    ]
    return [feature for feature in opened if feature]
