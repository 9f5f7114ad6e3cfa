"""How a page is made: its templates, its frame, its headers and its static files."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
from litestar import Response, route
from litestar.handlers import BaseRouteHandler

from app.web.documents import document
from app.web.frame.filters import FILTERS
from app.web.replies import Reply, as_api_error

_HERE = Path(__file__).parent
SHARED_STATIC, SHARED_TEMPLATES = _HERE / "static", _HERE / "templates"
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


def templates(*folders: Path) -> jinja2.Environment:
    """Values are escaped in all but a .txt template, which a page must escape as a whole."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        autoescape=jinja2.select_autoescape(disabled_extensions=["txt"], default=True),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= FILTERS
    return environment


def static(files: Iterable[Path]) -> list[BaseRouteHandler]:
    """A route under /static/ for each file that is of a kind that pages load."""
    served = (file for file in files if file.suffix in KINDS)
    return [document(f"/static/{f.name}", f.read_bytes(), KINDS[f.suffix]) for f in served]


class Pages:
    """Renders the templates of one folder inside the frame that all public pages share."""

    def __init__(self, folder: Path, service: Mapping[str, Any]) -> None:
        """`service` is what templates know of the whole service; see `Core.facts`.

        If it is empty, the frame has no links and no footer.
        """
        self._templates = templates(folder, SHARED_TEMPLATES)
        self._templates.globals["service"] = service

    def show(self, name: str, /, **facts: Any) -> Reply:
        return Reply(200, self._render(name, facts), HEADERS)

    def render_error(self, _request: object, error: Exception) -> Response[bytes]:
        """An exception handler that answers with a page."""
        known = as_api_error(error)
        html = self._render("error", {"error": known})
        headers = HEADERS | (getattr(error, "headers", None) or {})
        return Response(html, status_code=known.status, headers=headers)

    def _render(self, name: str, facts: dict[str, Any]) -> bytes:
        return self._templates.get_template(f"{name}.html").render(facts).encode()
