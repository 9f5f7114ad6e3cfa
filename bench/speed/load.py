"""Ways to call. A caller is a coroutine function that makes one call and returns its ms."""

import asyncio
import math
import random
import statistics
import time


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


async def in_turns(callers, rounds, pause, in_a_row=1, summary=statistics.median):
    """The median of each caller, after a round that warms caches and is not counted.

    Every turn is followed by the pause, so that our refilling never slows a baseline.
    """
    times = [[] for _ in callers]
    for number in range(rounds + 1):
        for call, own in zip(callers, times, strict=True):
            taken = [await call() for _ in range(in_a_row)]
            own.extend(taken if number else ())
            await asyncio.sleep(pause)
    return [summary(own) for own in times]


async def rate(call, at_once, seconds, lead_in):
    """Calls a second. The lead-in drains the pool, and is not counted."""
    opens = time.perf_counter() + lead_in

    async def work():
        while time.perf_counter() < opens:
            await call()
        # Whole calls over their own span: a fixed window would lose the ends of slow ones.
        started, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() < opens + seconds:
            await call()
            calls += 1
        return calls / (time.perf_counter() - started)

    return sum(await asyncio.gather(*(work() for _ in range(at_once))))


async def repeat(call, at_once, count):
    left = iter(range(count))

    async def work():
        for _ in left:
            await call()

    await asyncio.gather(*(work() for _ in range(at_once)))


async def arriving(call, per_second, seconds, at_random=False):
    """Starts calls whether or not earlier ones have ended, and returns their results."""
    due, calls, dice = time.perf_counter(), [], random.Random(1)
    for _ in range(math.ceil(per_second * seconds)):
        await asyncio.sleep(max(0, due - time.perf_counter()))
        calls.append(asyncio.create_task(call()))
        due += dice.expovariate(per_second) if at_random else 1 / per_second
    return await asyncio.gather(*calls)
