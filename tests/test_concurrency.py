"""`in_executor`, through which every transaction reaches its thread."""

import asyncio
import functools
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from app.concurrency import in_executor


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.fixture
async def loop_errors():
    """What reaches the event loop's error handler. All tests share that loop."""
    loop, errors = asyncio.get_running_loop(), []
    usual = loop.get_exception_handler()
    loop.set_exception_handler(lambda _, error: errors.append(error))
    yield errors
    loop.set_exception_handler(usual)


async def test_work_runs_on_the_executors_thread(executor):
    its_thread = executor.submit(threading.get_ident).result()

    assert await in_executor(executor, threading.get_ident) == its_thread


async def test_its_error_is_raised_to_the_caller(executor):
    with pytest.raises(ZeroDivisionError):
        await in_executor(executor, lambda: 1 / 0)


async def test_what_failed_work_held_is_freed_without_a_collection(executor):
    def fail(held):
        raise ValueError

    work = functools.partial(fail, threading.Event())
    held = weakref.ref(work.args[0])
    gc.disable()
    try:
        with suppress(ValueError):
            await in_executor(executor, work)
        del work
        await in_executor(executor, lambda: None)

        assert held() is None
    finally:
        gc.enable()


async def test_work_cancelled_before_its_turn_does_not_start(executor):
    may_end, ran = threading.Event(), []
    executor.submit(may_end.wait, 30)
    in_executor(executor, lambda: ran.append("cancelled")).cancel()
    may_end.set()

    await in_executor(executor, lambda: ran.append("next"))

    assert ran == ["next"]


@pytest.mark.parametrize("divisor", [1, 0])
async def test_the_outcome_of_work_cancelled_while_it_runs_is_dropped(
    executor, loop_errors, divisor
):
    started, may_end = threading.Event(), threading.Event()

    def work():
        started.set()
        may_end.wait(30)
        return 1 / divisor

    future = in_executor(executor, work)
    assert await asyncio.to_thread(started.wait, 30)
    future.cancel()
    may_end.set()

    assert await in_executor(executor, lambda: "next") == "next"
    assert loop_errors == []
