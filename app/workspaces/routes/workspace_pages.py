"""The pages under a workspace's URL."""

import codecs
from pathlib import Path, PurePosixPath
from typing import Any

from litestar import Router
from litestar.types import ASGIApp

from app.sandbox.mux import Channel
from app.web.bodies import Incoming
from app.web.frame.rendering import HEADERS, SHARED_STATIC, page, static
from app.web.replies import Reply
from app.workspaces import filesystem, shells
from app.workspaces.routes import guide
from app.workspaces.routes.context import Context, WorkspaceContext
from app.workspaces.routes.error_pages import always_a_page
from app.workspaces.routes.fs import media_kind, offset_of, path_of
from app.workspaces.routes.templating import render

_STATIC = [
    *(SHARED_STATIC / name for name in ("site.css", "favicon.svg", "copy.js", "wording.js")),
    *(Path(__file__).parent.parent / "static").rglob("*"),
]
_MOST_ROWS = 2000
_MOST_SHOWN = 256 * 1024
_FILE_POLICY = f"{HEADERS['content-security-policy']}; media-src 'self'"
# xterm.js lays itself out with <style> elements, and takes no nonce.
_SHELL_POLICY = HEADERS["content-security-policy"].replace(
    "style-src 'self'", "style-src 'self' 'unsafe-inline'"
)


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


def _show(context: WorkspaceContext, name: str, /, **facts: Any) -> Reply:
    return Reply(200, render(context, f"{name}.html", **facts), HEADERS)


@page("/")
async def landing(context: Context) -> ASGIApp:
    return _show(context, "landing", topics=guide.topics(context.url))


@page("/llms.txt")
async def llms(context: Context) -> ASGIApp:
    text = render(context, "llms.txt", topics=guide.topics(context.url))
    return Reply(200, text, {"content-type": "text/plain; charset=utf-8"})


@page(["/browse", "/browse/{path:path}"], exception_handlers={Exception: always_a_page})
async def browse(request: Incoming, context: Context) -> ASGIApp:
    whole = path_of(request)
    path = PurePosixPath(whole.removeprefix(filesystem.ROOT) or "/")
    offset = offset_of(request)
    reading = filesystem.read(context.workspace, whole, "content", offset=offset)
    async with reading as (facts, channel):
        if facts.is_folder:
            entries = (await filesystem.entries(channel))[:_MOST_ROWS]
            part = {"count": facts.count, "offset": offset, "most": _MOST_ROWS}
            entries.sort(key=lambda each: each.type)
            return _show(context, "folder", path=path, entries=entries, **part)
        text = None if (kind := media_kind(whole)) == "image" else await _text_preview(channel)
    # Some kinds share their ending with source files, as MPEG streams do with TypeScript.
    about = {"size": facts.size, "most": _MOST_SHOWN, "kind": None if text else kind}
    html = render(context, "file.html", path=path, text=text, **about)
    return Reply(200, html, HEADERS | {"content-security-policy": _FILE_POLICY})


@page("/shell", exception_handlers={Exception: always_a_page})
async def shell(request: Incoming, context: Context) -> ASGIApp:
    launch = shells.checked_launch(request.query_params.get("launch", ""))
    # "none" is a typed address, but also a link in a mail, or any site's redirect of either.
    site = request.headers.get("sec-fetch-site")
    is_own_wish = site == "same-origin" or (site == "none" and launch == "ls")
    html = render(context, "shell.html", launch=launch, asks=launch and not is_own_wish)
    return Reply(200, html, HEADERS | {"content-security-policy": _SHELL_POLICY})


ROUTER = Router("/", route_handlers=[landing, llms, browse, shell, *static(_STATIC)])
