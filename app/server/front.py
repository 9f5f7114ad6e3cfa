"""Wires what people and catalogs see: pages, discovery documents and the MCP tool."""

from contextlib import AsyncExitStack
from typing import Any

from app.api.offers import Offers
from app.api.till import Till
from app.executions.engine import Engine
from app.executions.records import Runs
from app.feed.posts import Posts
from app.health.monitor import Monitor
from app.settings import Settings


async def open_front(
    stack: AsyncExitStack,
    settings: Settings,
    till: Till,
    engine: Engine,
    offers: Offers,
    monitor: Monitor,
    feed: tuple[Posts, Runs] | None,
) -> list[Any]:
    return []
