"""The pages under a workspace's URL."""

import codecs
import mimetypes
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from litestar import Response, Router
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.sandbox.tiers import TIERS
from app.settings import Settings
from app.units import MIB
from app.web.bodies import Incoming
from app.web.pages import HEADERS, SHARED_STATIC, page, static, templates
from app.web.replies import Reply, as_api_error, handle_error
from app.workspaces import files, shells
from app.workspaces.guest.mux import Channel
from app.workspaces.routes import guide
from app.workspaces.routes.context import context_of
from app.workspaces.routes.error_pages import wants_page
from app.workspaces.routes.files import path_of
from tollbox.contract.money import dollars

_HERE = Path(__file__).parent.parent
_MOST_ROWS = 2000
_MOST_SHOWN = 256 * 1024
# Control characters, invisible spaces, and those that reorder text. Names do need joiners.
_MISLEADING = re.compile(r"[\x00-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ufeff]")
# xterm.js lays itself out with <style> elements, and takes no nonce.
_SHELL_POLICY = HEADERS["content-security-policy"].replace(
    "style-src 'self'", "style-src 'self' 'unsafe-inline'"
)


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


async def _text_preview(channel: Channel) -> str | None:
    """None for a file that is not text."""
    data = b""
    while len(data) < _MOST_SHOWN and (chunk := await channel.receive()):
        data += chunk
    try:  # The cut may fall inside a character.
        text = codecs.getincrementaldecoder("utf-8")().decode(data[:_MOST_SHOWN])
    except UnicodeError:
        return None
    return None if "\0" in text else text


class _Pages:
    def __init__(self, settings: Settings) -> None:
        self._templates = templates(_HERE / "templates")
        self._templates.filters |= {"size": _size, "visible": _visible, "readable": _readable}
        self._templates.globals |= {
            "launchers": {command: title for command, (title, _) in shells.LAUNCHERS.items()},
            "idle_minutes": f"{settings.workspace_idle_minutes:g}",
            "days": f"{settings.workspace_days:g}",
            "hosts": f"{settings.allowed_hosts},{settings.private_hosts}".replace(",", " ").split(),
            "minutes": f"{settings.workspace_minutes:g}",
            "prices": {tier: dollars(settings.workspace_prices[tier]) for tier in TIERS},
            "service_url": settings.url,
        }

    def render(self, request: Incoming, name: str, /, **facts: Any) -> bytes:
        context = context_of(request)
        known = {"context": context, "base": context.base, "tier": context.workspace.tier}
        return self._templates.get_template(name).render(known | facts).encode()

    def show(self, request: Incoming, name: str, /, **facts: Any) -> Reply:
        return Reply(200, self.render(request, f"{name}.html", **facts), HEADERS)

    def render_error(self, request: Incoming, error: Exception) -> Response[bytes]:
        known = as_api_error(error)
        html = self.render(request, "error.html", error=known)
        return Response(html, status_code=known.status, headers=HEADERS)

    def render_error_for_browser(self, request: Incoming, error: Exception) -> Response[Any]:
        return (self.render_error if wants_page(request) else handle_error)(request, error)


async def _browse(pages: _Pages, request: Incoming) -> Reply:
    whole = path_of(request)
    path = PurePosixPath(whole.removeprefix(files.ROOT) or "/")
    async with files.read(context_of(request).workspace, whole, "content") as (facts, channel):
        if facts.is_folder:
            entries = sorted(await files.entries(channel), key=lambda each: each.type)
            shown = entries[:_MOST_ROWS]
            return pages.show(request, "folder", path=path, entries=shown, count=facts.count)
        is_image = (mimetypes.guess_type(str(path))[0] or "").startswith("image/")
        text = None if is_image else await _text_preview(channel)
    about = {"size": facts.size, "most": _MOST_SHOWN, "is_image": is_image}
    return pages.show(request, "file", path=path, text=text, **about)


def _static() -> list[BaseRouteHandler]:
    shared = [SHARED_STATIC / name for name in ("site.css", "favicon.svg")]
    return static([*shared, *(_HERE / "static").rglob("*")])


def routes(settings: Settings, linked: Sequence[BaseRouteHandler] = ()) -> list[Any]:
    """`linked` are routes that the pages lead to, whose errors a browser gets as pages too."""
    pages = _Pages(settings)
    error_pages: Any = {Exception: pages.render_error}

    @page("/")
    async def landing(request: Incoming) -> ASGIApp:
        return pages.show(request, "landing", topics=guide.topics(context_of(request).url))

    @page("/llms.txt")
    async def llms(request: Incoming) -> ASGIApp:
        text = pages.render(request, "llms.txt", topics=guide.topics(context_of(request).url))
        return Reply(200, text, {"content-type": "text/plain; charset=utf-8"})

    @page(["/browse", "/browse/{path:path}"], exception_handlers=error_pages)
    async def browse(request: Incoming) -> ASGIApp:
        return await _browse(pages, request)

    @page("/shell", exception_handlers=error_pages)
    async def shell(request: Incoming) -> ASGIApp:
        launch = shells.checked_launch(request.query_params.get("launch", ""))
        # "none" is a typed address, but also a link in a mail, or any site's redirect of either.
        site = request.headers.get("sec-fetch-site")
        is_own_wish = site == "same-origin" or (site == "none" and launch == "ls")
        html = pages.render(request, "shell.html", launch=launch, asks=launch and not is_own_wish)
        return Reply(200, html, HEADERS | {"content-security-policy": _SHELL_POLICY})

    for_browsers: Any = {Exception: pages.render_error_for_browser}
    others = Router("/", route_handlers=linked, exception_handlers=for_browsers)
    return [landing, llms, browse, shell, *_static(), others]
