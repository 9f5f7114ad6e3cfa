"""Calls /mcp with the official client."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def connected(service, headers=None, mode="auto"):
    async with (
        httpx2.AsyncClient(headers=headers, timeout=30, trust_env=False) as http,
        Client(streamable_http_client(f"{service.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def execute(service, arguments, meta=None, headers=None, mode="auto"):
    async with connected(service, headers, mode) as client:
        return await client.call_tool("execute", arguments, 120, meta=meta)
