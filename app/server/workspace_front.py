"""Wires what people and tools see of a workspace: its pages, llms.txt and MCP tools."""

from contextlib import AsyncExitStack
from typing import Any

from app.settings import Settings


async def open_front(stack: AsyncExitStack, settings: Settings) -> list[Any]:
    return []
