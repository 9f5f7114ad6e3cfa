import asyncio
from contextlib import AsyncExitStack

import pytest

from app.sandbox.capacity import WORKSPACES, BusyError, CallerBusyError, Capacity
from app.sandbox.tiers import TIERS

BASIC, PREMIUM = TIERS["basic"], TIERS["premium"]


class Calls:
    """Calls that hold their room until they are told to end."""

    def __init__(self, capacity):
        self.capacity, self.running, self.tasks = capacity, [], {}

    async def start(self, name, tier=BASIC):
        async def call():
            async with self.capacity.hold(tier, name.rstrip("0123456789")):
                self.running.append(name)
                await asyncio.Event().wait()

        self.tasks[name] = asyncio.create_task(call())
        await asyncio.sleep(0)

    async def end(self, *names):
        for name in names:
            self.tasks[name].cancel()
            await asyncio.wait([self.tasks[name]])
        for _ in range(10):  # Whoever was admitted wakes within a few turns of the loop.
            await asyncio.sleep(0)


async def test_one_caller_gets_half_and_others_pass_its_queue():
    calls = Calls(Capacity(4, 10, 10, 60))
    for name in ("greedy1", "greedy2", "greedy3", "modest1"):
        await calls.start(name)
    assert calls.running == ["greedy1", "greedy2", "modest1"]
    await calls.end("greedy1")
    assert calls.running[-1] == "greedy3"
    await calls.end(*calls.tasks)
    assert (calls.capacity.free, calls.capacity.queued) == (4, 0)


async def test_a_small_call_passes_a_large_one_that_does_not_fit():
    calls = Calls(Capacity(8, 10, 10, 60))
    await calls.start("long1", PREMIUM)
    await calls.start("short1")
    await calls.start("large1", PREMIUM)
    await calls.start("small1")
    assert calls.running == ["long1", "short1", "small1"]
    await calls.end(*calls.tasks)
    assert (calls.capacity.free, calls.capacity.queued) == (8, 0)


async def test_small_calls_do_not_starve_a_large_one():
    calls = Calls(Capacity(8, 10, 10, 60))
    await calls.start("long1", PREMIUM)
    await calls.start("short1")
    await calls.start("large1", PREMIUM)
    await calls.start("small1")

    await calls.end("short1")
    await calls.start("later1")
    await calls.end("small1")

    assert calls.running[-2:] == ["small1", "large1"]
    await calls.end(*calls.tasks)


async def test_a_full_queue_refuses_at_once_and_a_long_wait_in_the_end():
    calls = Calls(Capacity(1, 2, 1, 60))
    for name in ("a1", "a2", "a3", "b1", "c1"):
        await calls.start(name)
    assert type(calls.tasks["a3"].exception()) is CallerBusyError
    assert type(calls.tasks["c1"].exception()) is BusyError
    await calls.end("b1")
    calls.capacity.wait = 0.01
    await calls.start("d1")
    assert calls.capacity.queued == 2
    with pytest.raises(BusyError):
        await calls.tasks["d1"]
    await calls.end(*calls.tasks)
    assert (calls.capacity.free, calls.capacity.queued) == (1, 0)


async def test_a_queue_that_was_full_opens_when_an_eighth_of_it_is_free():
    calls = Calls(Capacity(1, 16, 99, 99))
    for number in range(17):
        await calls.start(f"a{number}")

    overrun = []
    for number in range(4):
        overrun.append(calls.capacity.is_overrun)
        await calls.end(f"a{number}")

    assert overrun == [True, True, False, False]
    await calls.end(*calls.tasks)


@pytest.mark.parametrize("total", [1, 2, 5])
async def test_workspaces_never_take_more_than_half(total):
    capacity = Capacity(total, 10, 10, 0.01)
    async with AsyncExitStack() as held:
        for _ in range(total // 2):
            await held.enter_async_context(capacity.hold(BASIC, WORKSPACES))
        with pytest.raises(BusyError):
            await held.enter_async_context(capacity.hold(BASIC, WORKSPACES))
        assert capacity.free == total - total // 2


def test_the_large_tier_is_offered_where_the_memory_holds_it():
    assert "large" not in Capacity(15, 1, 1, 1).tiers
    assert Capacity(16, 1, 1, 1).slots(TIERS["large"]) == 16
    roomy = Capacity(16, 1, 1, 1, slot_memory=2**30)
    assert [roomy.slots(tier) for tier in TIERS.values()] == [1, 2, 4, 4]
