"""What probes, load balancers and Prometheus read."""

import secrets

from litestar import Response, get, route
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from app.health.metrics import Metrics
from app.health.monitor import Monitor
from app.web.bodies import Incoming, bearer_key
from app.web.operations import Operation
from app.web.replies import Reply, error_reply
from tollbox.contract.errors import MissingError, UnauthorizedError, UnavailableError

_READY = Reply(200, b'{"status":"ready"}')
_TOPIC = "Service"
_UNWELL = {"503": "It would not; `reason` says why."}
_HEALTH = {
    "/health.json": ("health", "Whether a paid call would work now"),
    "/health": ("healthAlias", "The same as /health.json"),
}
_IS_READY = Operation(_TOPIC, "ready", "Whether this server takes requests", "ready")


def routes(monitor: Monitor, metrics: Metrics, token: str | None) -> list[BaseRouteHandler]:
    async def health() -> ASGIApp:
        is_well, report = monitor.encoded()
        return Reply(200 if is_well else 503, report)

    @route("/ready", http_method=["GET", "HEAD"], operation=_IS_READY)
    async def ready() -> ASGIApp:
        reason = monitor.unready()
        return error_reply(UnavailableError("not_ready", reason)) if reason else _READY

    @get("/metrics")
    async def scrape(request: Incoming) -> Response[bytes]:
        if token is None:
            raise MissingError("not_found", "Metrics are off until TOLLBOX_METRICS_TOKEN is set.")
        given = bearer_key(request.headers.get("authorization")) or ""
        if not secrets.compare_digest(given.encode(), token.encode()):
            raise UnauthorizedError("key_required", "Send the metrics token as a Bearer key.")
        return Response(await metrics.render(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})

    reports = [
        route(
            path,
            http_method=["GET", "HEAD"],
            operation=Operation(_TOPIC, *about, "health", other_answers=_UNWELL),
        )(health)
        for path, about in _HEALTH.items()
    ]
    return [*reports, ready, scrape]
