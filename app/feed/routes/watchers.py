"""The WebSocket at /, on which anyone can watch runs and posts."""

import asyncio
import functools
import re
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from litestar import Router, WebSocket, websocket
from litestar.exceptions import WebSocketDisconnect
from sqlalchemy.exc import DBAPIError

from app.agents.registry import Agents
from app.feed.deletions import Deletions
from app.feed.events import Hub, Inbox
from app.feed.parts import FeedParts
from app.feed.shared_check import SharedCheck
from app.web.bodies import parse_object
from app.web.injection import Given, provide
from app.web.replies import as_api_error
from tollbox.contract.errors import ApiError, InvalidError, TooLargeError, TooManyError

MAX_WATCHERS = 5000
MAX_CHANNELS = 32
MAX_MESSAGE = 4096
MESSAGES_PER_SECOND = 50
_TRY_LATER = 1013

Socket = WebSocket[Any, Any, Any]


def _frame(kind: str, **facts: object) -> str:
    # Clients look into `data` for every message.
    message = {"type": kind, **facts}
    return msgspec.json.encode(message | {"data": message}).decode()


class _Keys:
    """Sockets that have sent the same key share its checks, however many they are."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._checks: WeakValueDictionary[str, SharedCheck] = WeakValueDictionary()

    async def authenticate(self, key: str) -> tuple[str, SharedCheck]:
        """Its agent's id, and a check that raises once the key no longer holds."""
        check = functools.partial(self._agents.authenticate, key)
        return (await check()).id, self._checks.setdefault(key, SharedCheck(check))


class _Watcher:
    def __init__(
        self, socket: Socket, inbox: Inbox, hub: Hub, keys: _Keys, deletions: Deletions
    ) -> None:
        self._socket, self._inbox, self._hub = socket, inbox, hub
        self._keys, self._deletions = keys, deletions

    async def forward(self) -> None:
        with suppress(WebSocketDisconnect, OSError, RuntimeError):
            while True:
                await self._socket.send_text(await self._inbox.next())

    async def listen(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            await self._attempt(message.get("bytes") or str(message.get("text")).encode())
            await asyncio.sleep(1 / MESSAGES_PER_SECOND)

    async def _attempt(self, message: Any) -> None:
        try:
            if len(message) > MAX_MESSAGE:
                raise TooLargeError("too_large", f"A message may be {MAX_MESSAGE} bytes at most.")
            await self._obey(parse_object(message) or {})
        except (ApiError, DBAPIError) as error:
            self._say("error", **as_api_error(error).describe())

    async def _authenticate(self, key: str) -> None:
        async def check_key() -> str | None:
            try:
                await check()
            except (ApiError, DBAPIError) as error:
                if isinstance(error, ApiError) and inbox.check_key is check_key:
                    inbox.agent_id = None
                return _frame("error", **as_api_error(error).describe())
            return None

        inbox = self._inbox
        try:
            inbox.agent_id, check = await self._keys.authenticate(key)
        except ApiError:
            inbox.agent_id = None
            raise
        inbox.check_key = check_key

    async def _obey(self, message: dict[str, Any]) -> None:
        kind, channel = str(message.get("type")).lower(), str(message.get("channel")).lower()
        if kind == "auth":
            await self._authenticate(str(message.get("apiKey")))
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
            with suppress(DBAPIError):  # Runs that have started can be watched without it.
                await self._deletions.announce()
            self._say("subscribed", channel=channel)
            self._hub.subscribe(self._inbox, channel)

    def _say(self, kind: str, **facts: object) -> None:
        self._inbox.put(_frame(kind, **facts))


@websocket("/")
async def watch(socket: Socket, parts: Given[FeedParts], keys: Given[_Keys]) -> None:
    await socket.accept()
    if parts.hub.watchers >= MAX_WATCHERS:
        return await socket.close(_TRY_LATER, f"This server has its {MAX_WATCHERS} watchers.")
    with parts.hub.watch() as inbox:
        watcher = _Watcher(socket, inbox, parts.hub, keys, parts.deletions)
        forwarding = asyncio.create_task(watcher.forward())
        try:
            return await watcher.listen()
        finally:
            forwarding.cancel()


def router(agents: Agents) -> Router:
    return Router("/", route_handlers=[watch], dependencies=provide(keys=_Keys(agents)))
