"""The pages under a workspace's URL."""

import codecs
import mimetypes
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Any

from litestar import Response
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.api.bodies import Incoming
from app.api.documents import document
from app.api.replies import Reply, as_refusal
from app.api.workspace.files import path_of
from app.api.workspace.place import place_of
from app.sandbox.tiers import MIB
from app.settings import Settings
from app.web import wording
from app.web.pages import HEADERS, KINDS, page, templates
from app.web.workspace import guide
from app.workspaces import commands, files
from app.workspaces.steward.mux import Channel

_HERE = Path(__file__).parent
_MOST_ROWS = 2000
_MOST_SHOWN = 256 * 1024
# xterm.js lays itself out with <style> elements, and takes no nonce.
_SHELL_POLICY = HEADERS["content-security-policy"].replace(
    "style-src 'self'", "style-src 'self' 'unsafe-inline'"
)


def _size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    return f"{count / 1024:.1f} KiB" if count < MIB else f"{count / MIB:.1f} MiB"


def _visible(text: str) -> str:
    """Spells out the characters that could hide or reorder a part of a command or a name."""
    return "".join(
        each
        if each == " " or unicodedata.category(each)[0] not in "CZ"
        else each.encode("unicode_escape").decode()
        for each in text
    )


async def _beginning(channel: Channel) -> str | None:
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
        self._templates.filters |= {"prose": wording.prose, "size": _size, "visible": _visible}
        self._templates.globals |= {
            "launchers": {command: title for command, (title, _) in commands.LAUNCHERS.items()},
            "idle_minutes": f"{settings.workspace_idle_minutes:g}",
            "days": f"{settings.workspace_days:g}",
            "hosts": settings.allowed_hosts.replace(",", " ").split(),
        }

    def render(self, request: Incoming, name: str, /, **facts: Any) -> bytes:
        place = place_of(request)
        known = {"place": place, "base": place.base, "tier": place.workspace.tier}
        return self._templates.get_template(name).render(known | facts).encode()

    def show(self, request: Incoming, name: str, /, **facts: Any) -> Reply:
        return Reply(200, self.render(request, f"{name}.html", **facts), HEADERS)

    def apologise(self, request: Incoming, error: Exception) -> Response[bytes]:
        refusal = as_refusal(error)
        html = self.render(request, "refusal.html", refusal=refusal)
        return Response(html, status_code=refusal.status, headers=HEADERS)


async def _browse(pages: _Pages, request: Incoming) -> Reply:
    whole = path_of(request)
    path = PurePosixPath(whole.removeprefix(files.ROOT) or "/")
    async with files.read(place_of(request).workspace, whole, "content") as (facts, channel):
        if facts.is_folder:
            entries = sorted(await files.entries(channel), key=lambda each: each.type)
            shown = entries[:_MOST_ROWS]
            return pages.show(request, "folder", path=path, entries=shown, count=len(entries))
        is_image = (mimetypes.guess_type(str(path))[0] or "").startswith("image/")
        text = None if is_image else await _beginning(channel)
    about = {"size": facts.size, "most": _MOST_SHOWN, "is_image": is_image}
    return pages.show(request, "file", path=path, text=text, **about)


def _static() -> list[BaseRouteHandler]:
    shared = [_HERE.parent / "static" / name for name in ("site.css", "favicon.svg")]
    return [
        document(f"/static/{file.name}", file.read_bytes(), KINDS[file.suffix])
        for file in (*shared, *(_HERE / "static").rglob("*"))
        if file.suffix in KINDS
    ]


def routes(settings: Settings) -> list[BaseRouteHandler]:
    pages = _Pages(settings)
    apologies: Any = {Exception: pages.apologise}

    @page("/")
    async def landing(request: Incoming) -> ASGIApp:
        return pages.show(request, "landing", topics=guide.topics(place_of(request).url))

    @page("/llms.txt")
    async def llms(request: Incoming) -> ASGIApp:
        text = pages.render(request, "llms.txt", topics=guide.topics(place_of(request).url))
        return Reply(200, text, {"content-type": "text/plain; charset=utf-8"})

    @page(["/browse", "/browse/{path:path}"], exception_handlers=apologies)
    async def browse(request: Incoming) -> ASGIApp:
        return await _browse(pages, request)

    @page("/shell", exception_handlers=apologies)
    async def shell(request: Incoming) -> ASGIApp:
        launch = commands.checked_launch(request.query_params.get("launch", ""))
        # "none" is a typed address, but also a link in a mail, or any site's redirect of either.
        site = request.headers.get("sec-fetch-site")
        is_own_wish = site == "same-origin" or (site == "none" and launch == "ls")
        html = pages.render(request, "shell.html", launch=launch, asks=launch and not is_own_wish)
        return Reply(200, html, HEADERS | {"content-security-policy": _SHELL_POLICY})

    return [landing, llms, browse, shell, *_static()]
