"""Makes many purchases side by side."""

import secrets
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tollbox.errors import TollboxError

T = TypeVar("T")


def calls_of(programs: Iterable[str | Mapping[str, Any]]) -> list[dict[str, Any]]:
    if isinstance(programs, str | Mapping):
        raise TypeError("run_many() takes a list of programs")
    return [{"code": each} if isinstance(each, str) else dict(each) for each in programs]


def in_order(
    buy: Callable[..., T], calls: list[dict[str, Any]], at_once: int, stop: threading.Event
) -> list[T | TollboxError]:
    """`calls` are the arguments of `buy`. No failure costs the results of the others."""

    def outcome_of(call: dict[str, Any]) -> T | TollboxError:
        if stop.is_set():
            return TollboxError("stopped", "this was not started, and cost nothing")
        try:
            return buy(**call)
        except TollboxError as error:
            return error
        except Exception as error:  # Such as a wrong argument, or a file that cannot be read.
            failure = TollboxError("invalid_call", f"{type(error).__name__}: {error}")
            failure.__cause__ = error
            return failure

    keyed = [{"idempotency_key": secrets.token_hex(16)} | call for call in calls]
    with ThreadPoolExecutor(at_once) as threads:
        outcomes = list(threads.map(outcome_of, keyed))
    # The others may have been in the way: in the server's queue, or holding their full price.
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, TollboxError) and outcome.code in ("busy", "over_budget"):
            outcomes[index] = again = outcome_of(keyed[index])
            if isinstance(again, TollboxError) and again.code == "busy":
                break
    return outcomes
