"""Errors as pages, for a browser that has no workspace's page to show them in."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from litestar import Response

from app.web.bodies import Incoming
from app.web.pages import HEADERS, SHARED_STATIC, templates
from app.web.replies import as_api_error, handle_error

_TEMPLATE = templates(Path(__file__).parent.parent / "templates").get_template("unavailable.html")
# In the page itself, because a preview or a removed workspace has no /static.
_STYLE = (SHARED_STATIC / "site.css").read_text()
_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = {"content-security-policy": f"default-src 'none'; style-src 'sha256-{_HASH}'"}


def wants_page(request: Incoming) -> bool:
    # Browsers send Sec-Fetch-Dest only over HTTPS and to localhost.
    is_opened = request.headers.get("sec-fetch-dest") in ("document", "iframe")
    return is_opened or request.headers.get("accept", "").startswith("text/html,application/xhtml")


def _render(request: Incoming, error: Exception) -> Response[Any]:
    if not wants_page(request):
        return handle_error(request, error)
    known = as_api_error(error)
    html = _TEMPLATE.render(error=known, style=_STYLE).encode()
    return Response(html, status_code=known.status, headers=HEADERS | _POLICY)


ERROR_PAGES: Any = {Exception: _render}
