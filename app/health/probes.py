"""What probes, load balancers and Prometheus read."""

import functools
import secrets

import msgspec
from litestar import Response, Router, get, route
from litestar.types import ASGIApp
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from app.health.metrics import Metrics
from app.health.monitor import Monitor
from app.web.bodies import Incoming, bearer_key
from app.web.injection import Given, provide
from app.web.operations import Operation
from app.web.replies import Reply, error_reply
from tollbox.contract.errors import MissingError, UnauthorizedError, UnavailableError
from tollbox.contract.service import Health, Ready

_READY = Reply(200, msgspec.json.encode(Ready("ready")))
_TOPIC = "Service"
_UNWELL = {"503": "It would not; `reason` says why."}
_reporting = functools.partial(Operation, _TOPIC, response=Health, other_answers=_UNWELL)
_probe = functools.partial(route, http_method=["GET", "HEAD"])


async def health(monitor: Given[Monitor]) -> ASGIApp:
    is_well, report = monitor.encoded()
    return Reply(200 if is_well else 503, report)


@_probe("/ready", operation=Operation(_TOPIC, "ready", "Whether this server takes requests", Ready))
async def ready(monitor: Given[Monitor]) -> ASGIApp:
    reason = monitor.unready()
    return error_reply(UnavailableError("not_ready", reason)) if reason else _READY


@get("/metrics")
async def scrape(
    request: Incoming, metrics: Given[Metrics], token: Given[str | None]
) -> Response[bytes]:
    if token is None:
        raise MissingError("not_found", "Metrics are off until TOLLBOX_METRICS_TOKEN is set.")
    given = bearer_key(request.headers.get("authorization")) or ""
    if not secrets.compare_digest(given.encode(), token.encode()):
        raise UnauthorizedError("key_required", "Send the metrics token as a Bearer key.")
    return Response(await metrics.render(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})


def router(monitor: Monitor, metrics: Metrics, token: str | None) -> Router:
    reports = {
        "/health.json": _reporting("health", "Whether a paid call would work now"),
        "/health": _reporting("healthAlias", "The same as /health.json"),
    }
    handlers = [_probe(path, operation=about)(health) for path, about in reports.items()]
    given = provide(monitor=monitor, metrics=metrics, token=token)
    return Router("/", route_handlers=[*handlers, ready, scrape], dependencies=given)
