"""How long one call takes."""

import asyncio
import statistics
import time

from app.concurrency import every
from bench.speed import programs
from bench.speed.load import in_turns
from bench.speed.rows import Row
from harness.nodes import stop_mining
from harness.npm import node_modules

_BLOCK_SECONDS, _SHORT_BLOCK_SECONDS = 2, 0.2


async def _against_bare(environment, measure, make_job, versus, at_most, *launcher, **turns):
    callers = environment.server.prepaid(make_job), environment.bare.caller(make_job, *launcher)
    ours, bare = await in_turns(callers, **turns)
    bars = {} if "in_a_row" in turns else {"Tollbox": ours, versus: bare}
    return Row(measure, "ms", ours, versus, bare, at_most, bars=bars)


async def warm(environment):
    tsx = node_modules() / "tsx/dist/cli.mjs"
    for name, rounds, pause, *contest in (
        ("Python", 40, 0.12, programs.python, "bare Python", 0.5),
        ("Node", 25, 0.2, programs.node, "bare Node", 0.3),
        ("TypeScript", 11, 0.4, programs.typescript, "tsx", 0.1, tsx),
    ):
        turns = {"rounds": environment.size(rounds, 1), "pause": pause}
        yield await _against_bare(environment, f"{name}, prepaid, pool warm", *contest, **turns)


async def back_to_back(environment):
    """Each run of calls is several times as long as the pool, so most of them find it drained."""
    for name, make_job, count, at_most in (
        ("Python", programs.python, 200, 0.85),
        ("Node", programs.node, 100, 1),
    ):
        turns = {"rounds": environment.size(2, 1), "pause": 0.4}
        turns["in_a_row"] = environment.size(count, 2)
        measure = f"{name}, prepaid, no pause"
        yield await _against_bare(environment, measure, make_job, f"bare {name}", at_most, **turns)


async def libraries(environment):
    ipython = ("-m", "IPython", "--HistoryManager.enabled=False")
    for name, pause, *contest in (
        ("pandas", 0.9, programs.pandas, "bare Python", 0.15),
        ("A chart", 1.2, programs.chart, "bare Python", 0.3),
        ("A scikit-learn model", 2, programs.model, "bare Python", 0.3),
        ("A notebook cell", 0.9, programs.cell, "bare IPython", 0.3, *ipython),
    ):
        turns = {"rounds": environment.size(5, 1), "pause": environment.size(pause, 0)}
        yield await _against_bare(environment, f"{name}, prepaid, pool warm", *contest, **turns)


async def session(environment):
    cell, remove_workspace = await environment.server.session(programs.python)
    callers = cell, environment.bare.caller(programs.python)
    ours, bare = await in_turns(callers, rounds=environment.size(40, 1), pause=0.05)
    await remove_workspace()
    yield Row("A warm cell in a workspace's session", "ms", ours, "bare Python", bare, 0.5)


async def compiled(environment):
    for name, make_job, rounds, at_most in (
        ("C++ with `<bits/stdc++.h>`", programs.cpp, 5, 0.4),
        ("Java", programs.java, 5, 0.6),
        ("Go", programs.go, 7, None),
        ("Rust", programs.rust, 15, None),
        ("C", programs.c, 15, None),
    ):
        turns = {"rounds": environment.size(rounds, 1), "pause": 0.15, "in_a_row": 1}
        measure = f"Compile and run: {name}"
        yield await _against_bare(environment, measure, make_job, "bare", at_most, **turns)


async def cases(environment):
    count = environment.size(100, 3)

    async def per_case(name, count=count):
        make_job = programs.graded(name, count)
        callers = environment.server.prepaid(make_job), environment.bare.caller(make_job)
        return [ms / count for ms in await in_turns(callers, environment.size(3, 1), 0.2)]

    ours, bare = await per_case("python")
    measure = f"Python, {count} cases in a call"
    yield Row(measure, "cases/s", 1000 / ours, "bare Python", 1000 / bare, at_least=1.5)
    ours, bare = await per_case("pandas", few := environment.size(20, 2))
    measure = f"Python, {few} cases that import pandas"
    yield Row(measure, "cases/s", 1000 / ours, "bare Python", 1000 / bare, at_least=5)
    ours, bare = await per_case("cpp")
    yield Row(f"C++, {count} cases in a call: one case", "ms", ours, "bare", bare)


async def cpu(environment):
    trial = 2_000_000
    steps = int(
        trial
        * environment.size(1000, 50)
        / await environment.bare.caller(programs.counting(trial))()
    )
    turns = {"rounds": environment.size(11, 1), "pause": 0.1, "in_a_row": 1}
    turns["summary"] = min  # On a shared machine the same loop varies far more than 5%.
    make_job = programs.counting(steps)
    yield await _against_bare(
        environment, "A CPU-bound second, best of 11", make_job, "bare Python", None, **turns
    )


async def x402(environment):
    containers, job = environment.containers, programs.python
    callers = [environment.server.x402(job), environment.server.prepaid(job)]
    turns = {"rounds": environment.size(15, 1), "pause": 0.12}
    if isinstance(containers, str):
        paid, prepaid = await in_turns(callers, **turns)
        container, pooled, bars = containers, containers, {}
    else:
        with containers.pooled_caller(job) as pooled_call:
            callers += [containers.caller(job), pooled_call]
            paid, prepaid, container, pooled = await in_turns(callers, **turns)
        bars = {"Tollbox": paid, "llm-sandbox, pooled": pooled, "container per call": container}
    measure = "Python, x402, local chain"
    yield Row(measure, "ms", paid, "container per call", container, 1 / 15, bars=bars)
    yield Row("Python, prepaid, beside a pool", "ms", prepaid, "llm-sandbox, pooled", pooled)


async def blocks(environment):
    with environment.new_chain() as chain:
        async with environment.new_server(chain, metered=True) as server:
            calls = server.x402(programs.python), await server.channel(programs.python)
            chain.ask("evm_setAutomine", False)
            chain.ask("evm_setIntervalMining", _BLOCK_SECONDS)
            exact, channel = [await _across_a_block(each, environment.size(7, 1)) for each in calls]
    measure = f"Python, by channel, {_BLOCK_SECONDS} s blocks"
    yield Row(measure, "ms", channel, "x402 `exact`", exact, 1 / 30)


async def short_blocks(environment):
    with environment.new_chain() as chain:

        async def mine():
            """anvil's own timer takes only whole seconds."""
            await asyncio.sleep(-time.monotonic() % _SHORT_BLOCK_SECONDS)
            await asyncio.to_thread(chain.ask, "evm_mine")

        async with environment.new_server(chain) as server:
            call = server.x402(programs.python)
            stop_mining(chain)
            async with every(0, mine):
                exact = await _across_a_block(call, environment.size(25, 1), _SHORT_BLOCK_SECONDS)
    yield Row(f"Python, x402, {_SHORT_BLOCK_SECONDS} s blocks", "ms", exact, at_most=500)


async def _across_a_block(call, count, seconds=_BLOCK_SECONDS):
    """The median time. An `exact` call ends just after a block, so these start evenly across the
    interval."""
    await call()
    times = []
    for number in range(count):
        await asyncio.sleep(seconds * (number + 0.5) / count)
        times.append(await call())
    return statistics.median(times)
