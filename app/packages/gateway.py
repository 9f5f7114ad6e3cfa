"""The only way from a box to the registries: downloads of packages, by their names.

A box chooses no host, header, query or body, and the answers are passed on as bytes.
"""

import asyncio
import html
import re
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Self
from urllib.parse import unquote, urljoin, urlsplit

import aiohttp
import msgspec
import structlog
from msgspec import Struct, field
from packaging.utils import canonicalize_name

from app.concurrency import RateLimiter
from app.packages.guest.relay import PYPI_PATH
from app.packages.requirements import NPM_NAME
from app.sandbox.mux import CHUNK, Channel, ClosedError
from app.units import MIB

log = structlog.get_logger()

BURST_MIB, MIB_PER_SECOND = 4096, 2
"""What one payer may download. A request counts as at least one CHUNK."""
_LARGEST_PAGE = 32 * MIB
_LINKS_KEPT = 100_000
_FILE = r"\w[\w.+!~-]{0,250}"
_PYPI = re.compile(rf"{PYPI_PATH}([A-Za-z0-9][\w.-]{{0,200}})/?((?<=/){_FILE})?", re.ASCII)
_NPM = re.compile(rf"/({NPM_NAME})(/-/(?:@{_FILE}/)?{_FILE}\.tgz)?", re.ASCII)
_LINK = re.compile(rb"""("url": ?"|href=["'])([^"'#]+)""")
_PASSED_ON = (
    "Content-Type",
    "Content-Length",
    "Content-Encoding",
    "Content-Range",
    "Accept-Ranges",
)
_PYPI_JSON = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_NPM_BRIEF = "application/vnd.npm.install-v1+json, application/json;q=0.8"


class Use(Struct):
    """One box's use of the gateway: what it may do, and what the gateway saw."""

    payer: str
    registries: tuple[str, ...] = ("pypi", "npm")
    room: float = float("inf")
    """The bytes that it may still download."""
    has_sources: bool = False
    """It has had a file that is no wheel, and so may have run a package's code."""
    is_down: bool = False
    is_limited: bool = False
    downloads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(16))
    pages: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))


class _Request(Struct):
    method: str
    path: str
    is_brief: bool
    is_json: bool
    takes_gzip: bool
    part: str


class _RefusedError(Exception):
    """With a status and a sentence."""


async def refuse(channel: Channel, status: int, sentence: str, *, advise: bool = False) -> None:
    body = msgspec.json.encode({"error": sentence})
    headers = {"Content-Type": "application/json", "Content-Length": len(body)}
    await channel.tell(status=status, headers=headers, advice=advise and sentence)
    await channel.send(body)
    channel.end()


class Gateway:
    def __init__(self, pypi_url: str, npm_url: str) -> None:
        self._pypi, self._npm = pypi_url.rstrip("/"), npm_url.rstrip("/")
        self._links: OrderedDict[str, tuple[str, dict[str, str]]] = OrderedDict()
        """By project: the address of its page, and the link to each file on it."""
        self._chunks = RateLimiter(BURST_MIB * MIB / CHUNK, MIB_PER_SECOND * MIB / CHUNK)

    async def __aenter__(self) -> Self:
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(connect=10, sock_read=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=True,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def serve(self, channel: Channel, request: dict[str, Any], use: Use) -> None:
        with channel, suppress(ClosedError, msgspec.ValidationError):
            try:
                async with use.downloads:
                    await self._answer(channel, msgspec.convert(request, _Request), use)
            except _RefusedError as refused:
                await refuse(channel, *refused.args, advise=refused.args[0] in (429, 502))
            else:
                channel.end()

    async def _answer(self, channel: Channel, asked: _Request, use: Use) -> None:
        if channel.closed.is_set():
            return None
        self._count(use, 0)
        if asked.method not in ("GET", "HEAD"):
            raise _RefusedError(405, "This registry is read-only.")
        path = unquote(asked.path)
        # A mirror's links start with its own path.
        own_path = path.removeprefix(urlsplit(self._npm).path) if path.endswith(".tgz") else path
        if "pypi" in use.registries and (found := _PYPI.fullmatch(path)):
            project = canonicalize_name(found[1])
            if not found[2]:
                return await self._send_page(channel, project, asked, use)
            url = await self._link(project, found[2], use)
            use.has_sources |= not found[2].endswith((".whl", ".whl.metadata"))
            is_part = re.fullmatch(r"bytes=\d{0,12}-\d{0,12}", asked.part, re.ASCII)
            headers = {"Range": asked.part} if is_part else {}
        elif "npm" in use.registries and (found := _NPM.fullmatch(own_path)):
            url = self._npm + (own_path if found[2] else f"/{found[1].replace('/', '%2f')}")
            headers = {"Accept": _NPM_BRIEF if asked.is_brief else "application/json"}
        else:
            raise _RefusedError(404, "This registry has only packages and their files.")
        headers["Accept-Encoding"] = "gzip" if asked.takes_gzip and not found[2] else "identity"
        return await self._pass_on(channel, asked.method, url, headers, use)

    async def _pass_on(
        self, channel: Channel, method: str, url: str, headers: dict[str, str], use: Use
    ) -> None:
        has_started = False
        try:
            async with self._opened(method, url, headers, use, auto_decompress=False) as reply:
                if (reply.content_length or 0) > use.room:
                    self._count(use, reply.content_length or 0)
                kept = {name: reply.headers[name] for name in _PASSED_ON if name in reply.headers}
                await channel.tell(
                    status=reply.status, headers=kept | {"Cache-Control": "max-age=300"}
                )
                has_started = True
                async for data in reply.content.iter_any():
                    self._count(use, len(data))
                    await channel.send(data)
        except _RefusedError:
            if has_started:
                raise ClosedError from None
            raise

    async def _send_page(self, channel: Channel, project: str, asked: _Request, use: Use) -> None:
        async with use.pages:
            kind, page = await self._read_page(
                project, _PYPI_JSON if asked.is_json else "text/html", use
            )
            headers = {
                "Content-Type": kind,
                "Content-Length": len(page),
                "Cache-Control": "max-age=300",
            }
            await channel.tell(status=200, headers=headers)
            await channel.send(page)

    async def _read_page(self, project: str, accept: str, use: Use) -> tuple[str, bytes]:
        """Its type, and its content with each link cut down to a file's name."""
        page, links = bytearray(), {}

        def shorten(found: re.Match[bytes]) -> bytes:
            link = html.unescape(found[2].decode(errors="replace")).replace("\\/", "/")
            name = link.partition("?")[0].rpartition("/")[2]
            links[unquote(name)] = link
            return found[1] + f"{PYPI_PATH}{project}/{name}".encode()

        async with self._opened(
            "GET", f"{self._pypi}/{project}/", {"Accept": accept}, use
        ) as reply:
            async for data in reply.content.iter_any():
                self._count(use, len(data))
                page += data
                if len(page) > _LARGEST_PAGE:
                    raise _RefusedError(413, f"The list of {project}'s files is too large.")
        shortened = await asyncio.to_thread(_LINK.sub, shorten, page)
        self._links.pop(project, None)
        while self._links and sum(len(it) for _, it in self._links.values()) > _LINKS_KEPT:
            self._links.popitem(last=False)
        self._links[project] = str(reply.url), links
        return reply.content_type, shortened

    async def _link(self, project: str, name: str, use: Use) -> str:
        """Only a file that the registry lists can be had."""
        file = name.removesuffix(".metadata")
        if file not in self._links.get(project, ("", {}))[1]:
            async with use.pages:
                await self._read_page(project, _PYPI_JSON, use)
        page, links = self._links[project]
        if file not in links:
            raise _RefusedError(404, f"{project} has no such file.")
        link, mirror = urlsplit(urljoin(page, links[file])), urlsplit(self._pypi)
        if (link.scheme, link.hostname, link.port) == (mirror.scheme, mirror.hostname, mirror.port):
            link = link._replace(netloc=mirror.netloc)  # With its password, if it has one.
        return link._replace(path=link.path + name.removeprefix(file)).geturl()

    @asynccontextmanager
    async def _opened(
        self, method: str, url: str, headers: dict[str, str], use: Use, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._http.request(method, url, headers=headers, **options) as reply:
                if reply.status in (200, 206):
                    yield reply
                    return
                if 400 <= reply.status < 500 and reply.status not in (401, 408, 429):
                    status = 404 if reply.status != 416 and method == "GET" else 405
                    raise _RefusedError(status, "The registry has no such package.")
                reason = f"status {reply.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = type(error).__name__  # Its text may hold a mirror's password.
        use.is_down = True
        log.warning("registry_failed", host=urlsplit(url).hostname, reason=reason)
        raise _RefusedError(502, "The registry does not answer just now.")

    def _count(self, use: Use, size: int) -> None:
        use.room -= size
        if use.room < 0:
            raise _RefusedError(413, "The packages are too large.")
        if self._chunks.is_spent(use.payer):
            use.is_limited = True
            raise _RefusedError(429, "You have downloaded too much lately. Wait a few minutes.")
        self._chunks.spend(use.payer, size / CHUNK or 1)
