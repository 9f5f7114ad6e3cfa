"""The WebSocket at /, on which anyone can watch runs and posts."""

import asyncio
import re
from contextlib import suppress
from typing import Any

import msgspec
from litestar import WebSocket, websocket
from litestar.exceptions import WebSocketDisconnect
from litestar.handlers import BaseRouteHandler
from sqlalchemy.exc import DBAPIError

from app.agents.registry import Agents
from app.errors import ApiError, InvalidError, TooLargeError, TooManyError
from app.feed.events import Hub, Inbox
from app.http.bodies import parse_object
from app.http.replies import as_api_error

MAX_WATCHERS = 5000
MAX_CHANNELS = 32
MAX_MESSAGE = 4096
MESSAGES_PER_SECOND = 50
# So that a key that was rotated or revoked stops showing its private runs.
_KEY_CHECK_SECONDS = 30
_TRY_LATER = 1013

Socket = WebSocket[Any, Any, Any]


class _Watcher:
    def __init__(self, socket: Socket, inbox: Inbox, hub: Hub, agents: Agents) -> None:
        self._socket, self._inbox, self._hub, self._agents = socket, inbox, hub, agents
        self._key = ""

    async def forward(self) -> None:
        with suppress(WebSocketDisconnect, OSError, RuntimeError):
            while True:
                await self._socket.send_text(await self._inbox.next())

    async def recheck_key(self) -> None:
        while True:
            await asyncio.sleep(_KEY_CHECK_SECONDS)
            if self._inbox.agent_id is not None:
                await self._attempt({"type": "auth", "apiKey": self._key}, quietly=True)

    async def listen(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            await self._attempt(message.get("bytes") or str(message.get("text")).encode())
            await asyncio.sleep(1 / MESSAGES_PER_SECOND)

    async def _attempt(self, message: Any, *, quietly: bool = False) -> None:
        try:
            if len(message) > MAX_MESSAGE:
                raise TooLargeError("too_large", f"A message may be {MAX_MESSAGE} bytes at most.")
            await self._obey(message if quietly else parse_object(message) or {}, quietly)
        except (ApiError, DBAPIError) as error:
            self._say("error", **as_api_error(error).describe())

    async def _obey(self, message: dict[str, Any], quietly: bool) -> None:
        kind, channel = str(message.get("type")).lower(), str(message.get("channel")).lower()
        if kind == "auth":
            self._key = str(message.get("apiKey"))
            try:
                self._inbox.agent_id = (await self._agents.authenticate(self._key)).id
            except ApiError:
                self._inbox.agent_id = None
                raise
            if not quietly:
                self._say("authenticated", agentId=self._inbox.agent_id)
        elif kind == "ping":
            self._say("pong")
        elif kind not in ("subscribe", "unsubscribe"):
            raise InvalidError("invalid_request", "type must be auth, subscribe or unsubscribe.")
        elif not re.fullmatch(r"feed|live|agent:\w{1,64}", channel):
            raise InvalidError("invalid_request", "channel must be feed, live or agent:AGENT_ID.")
        elif kind == "unsubscribe":
            self._hub.unsubscribe(self._inbox, channel)
            self._say("unsubscribed", channel=channel)
        elif len(self._inbox.channels | {channel}) > MAX_CHANNELS:
            raise TooManyError("too_many_channels", f"You may watch {MAX_CHANNELS} channels.")
        else:
            self._say("subscribed", channel=channel)
            self._hub.subscribe(self._inbox, channel)

    def _say(self, kind: str, **facts: object) -> None:
        # Clients look into `data` for every message.
        message = {"type": kind, **facts}
        self._inbox.put(msgspec.json.encode(message | {"data": message}).decode())


def routes(hub: Hub, agents: Agents) -> list[BaseRouteHandler]:
    @websocket("/")
    async def watch(socket: Socket) -> None:
        await socket.accept()
        if hub.watchers >= MAX_WATCHERS:
            return await socket.close(_TRY_LATER, f"This server has its {MAX_WATCHERS} watchers.")
        with hub.watch() as inbox:
            watcher = _Watcher(socket, inbox, hub, agents)
            beside = [
                asyncio.create_task(job) for job in (watcher.forward(), watcher.recheck_key())
            ]
            try:
                return await watcher.listen()
            finally:
                for task in beside:
                    task.cancel()

    return [watch]
