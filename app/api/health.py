"""What probes, load balancers and Prometheus read."""

import secrets

from litestar import Response, get, route
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from app.api.bodies import Incoming, bearer_key
from app.api.replies import Reply, refuse
from app.health.metrics import Metrics
from app.health.monitor import Monitor
from app.refusals import MissingError, UnauthorizedError, UnavailableError

_READY = Reply(200, b'{"status":"ready"}')


def routes(monitor: Monitor, metrics: Metrics, token: str | None) -> list[BaseRouteHandler]:
    @route(["/health.json", "/health"], http_method=["GET", "HEAD"])
    async def health() -> ASGIApp:
        is_well, report = monitor.encoded()
        return Reply(200 if is_well else 503, report)

    @route("/ready", http_method=["GET", "HEAD"])
    async def ready() -> ASGIApp:
        reason = monitor.unready()
        return refuse(UnavailableError("not_ready", reason)) if reason else _READY

    @get("/metrics")
    async def scrape(request: Incoming) -> Response[bytes]:
        if token is None:
            raise MissingError("not_found", "Metrics are off until TOLLBOX_METRICS_TOKEN is set.")
        given = bearer_key(request.headers.get("authorization")) or ""
        if not secrets.compare_digest(given.encode(), token.encode()):
            raise UnauthorizedError("key_required", "Send the metrics token as a Bearer key.")
        return Response(await metrics.render(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})

    return [health, ready, scrape]
