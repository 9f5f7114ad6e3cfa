"""Exception handlers that show a browser its errors as pages."""

import base64
import hashlib
from typing import Any

from litestar import Response

from app.web.bodies import Incoming
from app.web.frame.rendering import HEADERS, SHARED_STATIC
from app.web.replies import as_api_error, handle_error
from app.workspaces.routes.context import context_of
from app.workspaces.routes.templating import TEMPLATES, render

# In the page itself, because a preview or a removed workspace has no /static.
_STYLE = (SHARED_STATIC / "site.css").read_text()
_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = {"content-security-policy": f"default-src 'none'; style-src 'sha256-{_HASH}'"}


def _wants_page(request: Incoming) -> bool:
    # Browsers send Sec-Fetch-Dest only over HTTPS and to localhost.
    is_opened = request.headers.get("sec-fetch-dest") in ("document", "iframe")
    return is_opened or request.headers.get("accept", "").startswith("text/html,application/xhtml")


def bare_page_for_browsers(request: Incoming, error: Exception) -> Response[Any]:
    """It has no links into the workspace, which may be gone, or not the visitor's."""
    if not _wants_page(request):
        return handle_error(request, error)
    known = as_api_error(error)
    html = TEMPLATES.get_template("unavailable.html").render(error=known, style=_STYLE).encode()
    return Response(html, status_code=known.status, headers=HEADERS | _POLICY)


def always_a_page(request: Incoming, error: Exception) -> Response[Any]:
    if "workspace" not in request.scope:
        return bare_page_for_browsers(request, error)
    known = as_api_error(error)
    html = render(context_of(request), "error.html", error=known)
    return Response(html, status_code=known.status, headers=HEADERS)


def page_for_browsers(request: Incoming, error: Exception) -> Response[Any]:
    return (always_a_page if _wants_page(request) else handle_error)(request, error)
