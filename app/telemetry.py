"""Logs and metrics. Neither ever holds code, output, keys, signatures or a workspace's URL."""

import logging
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import structlog
from prometheus_client import Counter, Gauge, Histogram
from structlog.typing import EventDict

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)

REQUESTS = Counter("tollbox_requests", "HTTP requests", ["route", "status"])
CALLS = Counter("tollbox_calls", "Programs run", ["language", "tier", "status"])
STEPS = Histogram("tollbox_step_seconds", "Time in each step of a sale", ["step"], buckets=_SECONDS)
REVENUE = Counter("tollbox_revenue_dollars", "USDC that this process has seen arrive")
OWED = Gauge("tollbox_owed_claims", "Payments that still need attention", ["reason"])
POOL = Gauge("tollbox_pool_warm", "Booted sandboxes that wait", ["tier", "boot"])
SLOTS = Gauge("tollbox_slots", "Room for sandboxes, and calls that wait for it", ["state"])
GAS = Gauge("tollbox_relayer_ether", "What the relayer has left to spend on gas")


@contextmanager
def step(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    STEPS.labels(name).observe(time.perf_counter() - started)


def _place_of_error(_logger: object, _level: str, event: EventDict) -> EventDict:
    """An exception's text may quote its input, so only its type and frames are kept."""
    given = event.pop("exc_info", None)
    error = given[1] if isinstance(given, tuple) else given
    error = sys.exception() if error is True else error
    if isinstance(error, BaseException):
        frames = traceback.extract_tb(error.__traceback__)
        event["exception"] = type(error).__name__
        event["frames"] = [f"{frame.filename}:{frame.lineno}" for frame in frames[-12:]]
    return event


def configure_logs(level: str) -> None:
    steps: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _place_of_error,
    ]
    structlog.configure(
        processors=[*steps, lambda _logger, _level, event: msgspec.json.encode(event)],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.BytesLoggerFactory(sys.stderr.buffer),
    )
    # Below warnings, libraries log URLs and bodies.
    libraries = logging.StreamHandler()
    as_json = structlog.processors.JSONRenderer()
    libraries.setFormatter(structlog.stdlib.ProcessorFormatter(as_json, foreign_pre_chain=steps))
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
