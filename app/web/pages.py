"""How a page is made, and the pages that every service has: the landing page and the API docs."""

import functools
from pathlib import Path
from typing import Any

import jinja2
from litestar import Response, route
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.api.discovery.catalog import Catalog
from app.api.documents import document
from app.api.replies import Reply, as_refusal
from app.health.monitor import Monitor
from app.web import reference, wording

_HERE = Path(__file__).parent
HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
}
KINDS = {
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".png": "image/png",
}
page = functools.partial(route, http_method=["GET", "HEAD"])


def templates(folder: Path) -> jinja2.Environment:
    """Values are escaped in all but a .txt template, which a page must escape as a whole."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=jinja2.select_autoescape(disabled_extensions=["txt"], default=True),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


class Pages:
    def __init__(self, catalog: Catalog) -> None:
        self._templates = templates(_HERE / "templates")
        self._templates.globals["service"] = catalog.facts
        self._templates.filters |= wording.FILTERS

    def show(self, name: str, /, **facts: Any) -> Reply:
        return Reply(200, self._render(name, facts), HEADERS)

    def apologise(self, _request: object, error: Exception) -> Response[bytes]:
        refusal = as_refusal(error)
        html = self._render("refusal", {"refusal": refusal})
        return Response(html, status_code=refusal.status, headers=HEADERS)

    def _render(self, name: str, facts: dict[str, Any]) -> bytes:
        return self._templates.get_template(f"{name}.html").render(facts).encode()


def routes(pages: Pages, catalog: Catalog, monitor: Monitor) -> list[BaseRouteHandler]:
    @functools.cache
    def docs_page() -> Reply:
        return pages.show("docs", **reference.outline(catalog.openapi))

    @page("/")
    async def landing() -> ASGIApp:
        return pages.show("landing", health=monitor.report())

    @page("/docs")
    async def docs() -> ASGIApp:
        return docs_page()

    files = [file for file in (_HERE / "static").iterdir() if file.suffix in KINDS]
    static = [document(f"/static/{f.name}", f.read_bytes(), KINDS[f.suffix]) for f in files]
    return [landing, docs, *static]
