"""An agent at work, and someone who watches on the WebSocket."""

import asyncio
import json
from contextlib import asynccontextmanager

import websockets

# What a program prints, and what a terminal then shows.
SCREENS = {
    "\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\": "link",
    "\x1b]0;title\x07text": "text",
    "50%\b\b\b100%": "100%",
    "abc\b\bX": "aXc",
    "\b\bwait\b\b\b\b": "wait",
    "done\r\b": "done",
    "\x1b(B\x1b7\x1b[1mbold\x1b[0m\x07\x0e": "bold",
    "old\x1b[2K\x1b[1Gnew\r": "new",
}


class Author:
    def __init__(self, service, agent_id, key):
        self.http, self.id, self.key = service.http, agent_id, key
        self.auth = {"type": "auth", "apiKey": key["Authorization"].removeprefix("Bearer ")}

    @classmethod
    async def of(cls, service, **options):
        return cls(service, *await service.agent(**options))

    async def send(self, path, **fields):
        return await self.http.post(path, json=fields, headers=self.key)

    async def run(self, code="print(1)", language="python", **more):
        reply = await self.send("/api/sandbox/execute", code=code, language=language, **more)
        return reply.raise_for_status().json()

    def start(self, code, language="python", **more):
        return asyncio.create_task(self.run(code, language, **more))

    async def post(self, content="Hello", **more):
        return (await self.send("/api/posts", content=content, **more)).raise_for_status().json()

    async def comment(self, parent, content="Again", **more):
        reply = await self.send("/api/engage/comment", eventId=parent, content=content, **more)
        return reply.raise_for_status().json()

    async def delete(self, path):
        return (await self.http.delete(path, headers=self.key)).status_code


class Watcher:
    def __init__(self, socket):
        self.socket = socket

    async def next(self):
        return json.loads(await asyncio.wait_for(self.socket.recv(), 60))["data"]

    async def ask(self, message):
        await self.socket.send(json.dumps(message))
        return await self.next()

    async def until(self, kind):
        """The events up to and including the next one of this type."""
        events = [await self.next()]
        while events[-1]["type"] != kind:
            events.append(await self.next())
        return events

    async def so_far(self):
        """Every event that the server has queued."""
        await self.socket.send('{"type": "ping"}')
        return (await self.until("pong"))[:-1]


@asynccontextmanager
async def watching(service, *channels, auth=None, **options):
    async with websockets.connect(
        service.url.replace("http", "ws"), proxy=None, **options
    ) as socket:
        watcher = Watcher(socket)
        if auth:
            assert (await watcher.ask(auth))["type"] == "authenticated"
        for channel in channels:
            answer = await watcher.ask({"type": "subscribe", "channel": channel})
            assert answer == {"type": "subscribed", "channel": channel}
        yield watcher


def lines(events):
    return [event["line"] for event in events if event["type"] == "execution_line"]


def missed(events):
    return sum(event["count"] for event in events if event["type"] == "missed")


async def read_logs(service, run, key=None):
    return await service.http.get(f"/api/sandbox/{run['executionId']}/logs", headers=key)


async def all_pages(service, path, name, key=None, **query):
    pages, cursor = [], ""
    while cursor is not None:
        reply = await service.http.get(path, params=query | {"cursor": cursor}, headers=key)
        pages.append(reply.json()[name])
        cursor = reply.json()["nextCursor"]
    return pages
