"""Logs and metrics. Neither ever holds code, output, keys, signatures or a workspace's URL."""

import functools
import logging
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import structlog
from prometheus_client import Counter, Gauge, Histogram
from structlog.typing import EventDict

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)

REQUESTS = Counter("tollbox_requests", "HTTP requests", ["route", "status"])
CALLS = Counter("tollbox_calls", "Programs run", ["language", "tier", "status"])
STEPS = Histogram("tollbox_step_seconds", "Time in each step of a sale", ["step"], buckets=_SECONDS)
REVENUE = Gauge("tollbox_revenue_dollars_total", "The ledger's revenue")
RPC_REQUESTS = Counter("tollbox_rpc_requests", "Requests to the RPC node", ["method"])
OWED = Gauge("tollbox_owed_claims", "Payments that still need attention", ["reason"])
UNCLAIMED = Gauge("tollbox_unclaimed_dollars", "What vouchers are worth that are not yet claimed")
UNCLAIMED_AGE = Gauge("tollbox_unclaimed_seconds", "How long the oldest of them has waited")
RESULT_BYTES = Gauge("tollbox_result_bytes", "What results, recorded runs and posts take")
POOL = Gauge("tollbox_pool_warm", "Booted sandboxes that wait", ["tier", "boot"])
SLOTS = Gauge("tollbox_slots", "Room for sandboxes, and calls that wait for it", ["state"])
GAS = Gauge("tollbox_relayer_ether", "What the relayer has left to spend on gas")

_timer = functools.cache(STEPS.labels)


@contextmanager
def step(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    _timer(name).observe(time.perf_counter() - started)


def quoted(words: object, secrets: Iterable[str] = ()) -> str:
    """Another service's message, made fit for a log or for health: one short line, without
    `secrets`, and without the long hex of a signature or a transaction that it may echo."""
    text = str(words)[:2000]
    for secret in secrets:
        text = text.replace(secret, "...")
    return " ".join(re.sub(r"[0-9a-fA-F]{65,}|[^ -~]", " ", text).split())[:300]


def _place_of_error(_logger: object, _level: str, event: EventDict) -> EventDict:
    """An exception's text may quote its input, so only its type and frames are kept."""
    given = event.pop("exc_info", None)
    error = given[1] if isinstance(given, tuple) else given
    error = sys.exception() if error is True else error
    if isinstance(error, BaseException):
        frames = traceback.extract_tb(error.__traceback__)
        event["exception"] = type(error).__name__
        # A driver's or the kernel's first line names the cause, and quotes nothing of a request.
        if said := getattr(error, "orig", None) or getattr(error, "strerror", None):
            event["reason"] = quoted(str(said).partition("\n")[0])
        event["frames"] = [f"{frame.filename}:{frame.lineno}" for frame in frames[-12:]]
    return event


class _Libraries(logging.Handler):
    """A library's message may quote a request, so only its place in the source is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().log(
            logging.ERROR if record.levelno > logging.WARNING else logging.WARNING,
            "library_message",
            library=record.name,
            source=f"{record.pathname}:{record.lineno}",
            exc_info=record.exc_info,
        )


def _log_uncaught(report: Any) -> None:
    structlog.get_logger().error("uncaught_error", exc_info=report.exc_value)


def _as_json(_logger: object, _level: str, event: EventDict) -> bytes:
    return msgspec.json.encode(event, enc_hook=lambda value: type(value).__name__)


def configure_logs(level: str) -> None:
    """For a process that is ours alone: takes over whatever else would write to its log."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(level))
    logging.basicConfig(handlers=[_Libraries(logging.WARNING)], level=logging.WARNING, force=True)
    # Python would print these as plain text, with their messages.
    logging.captureWarnings(True)
    threading.excepthook = sys.unraisablehook = _log_uncaught


# On import, since structlog's default prints the local variables of a traceback, keys included.
structlog.configure(
    processors=[
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _place_of_error,
        _as_json,
    ],
    logger_factory=lambda *_: structlog.BytesLogger(sys.stderr.buffer),
)
