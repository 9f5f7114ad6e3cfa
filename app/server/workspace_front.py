"""Wires what people and tools see of a workspace: its pages, llms.txt and MCP tools."""

from typing import Any

from app.api.workspace import mcp
from app.settings import Settings
from app.web.workspace import pages


def front(settings: Settings) -> list[Any]:
    return [*pages.routes(settings), *mcp.routes()]
