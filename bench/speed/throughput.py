"""How many calls a second, and what happens near and past that rate."""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing, suppress

from app.devnet.anvil import free_port
from bench.speed import processes, programs
from bench.speed.client import Client, check, encode, order
from bench.speed.environment import PAYERS
from bench.speed.load import arriving, percentile, rate, repeat
from bench.speed.programs import WrongAnswerError
from bench.speed.rows import Row
from harness.services import variables
from harness.wallets import PRICE
from tollbox.contract.money import UNITS_PER_DOLLAR

AT_ONCE = 4 * os.cpu_count()


async def _rates(environment, callers, at_once=AT_ONCE, seconds=2, lead_in=0.5):
    """The mean of each caller's rate, taking turns."""
    rates = [[] for _ in callers]
    for _ in range(environment.size(2, 1)):
        for call, own in zip(callers, rates, strict=True):
            own.append(
                await rate(
                    call, at_once, environment.size(seconds, 0.2), environment.size(lead_in, 0)
                )
            )
            await asyncio.sleep(0.3)
    return [statistics.mean(own) for own in rates]


async def _peak(environment):
    [peak] = await _rates(
        environment, [environment.server.prepaid(programs.python, PAYERS)], seconds=1.5
    )
    return peak


async def sustained(environment):
    jobs, containers = (programs.python, programs.node), environment.containers
    callers = [
        c for j in jobs for c in (environment.server.prepaid(j, PAYERS), environment.bare.caller(j))
    ]
    callers += [] if isinstance(containers, str) else [containers.caller(programs.python)]
    python, bare_python, node, bare_node, *docker = await _rates(environment, callers)
    for name, ours, versus, baseline, target in (
        ("Python", python, "bare Python", bare_python, 0.7),
        ("Node", node, "bare Node", bare_node, 0.5),
        ("Python", python, "container per call", docker[0] if docker else containers, 6),
    ):
        yield Row(f"{name}, sustained", "calls/s", ours, versus, baseline, at_least=target)


async def sustained_pandas(environment):
    """From two payers, since the pool's default budget holds three such templates."""
    callers = (
        environment.server.prepaid(programs.pandas, 2),
        environment.bare.caller(programs.pandas),
    )
    ours, bare = await _rates(environment, callers, seconds=3, lead_in=2.5)
    yield Row("pandas, sustained", "calls/s", ours, "bare Python", bare, at_least=4)


async def verdicts(environment):
    """Each needs 60% of its limit, while other payers' endless loops hold the rest of the slots."""
    server, per_call = environment.server, 10
    keys, failed = list(server.keys.values()), []
    code = "import time\nend = time.process_time() + 0.03\nwhile time.process_time() < end: pass"
    job = {"language": "python", "tier": "basic", "code": code, "caseTimeoutSecs": 0.05}
    endless = {"language": "bash", "tier": "basic", "code": "while :; do :; done", "timeoutSecs": 3}

    async def burn(key):
        while True:
            await server.service.execute(endless, key)

    async def grade():
        reply = await server.service.execute(job | {"cases": [{}] * per_call}, keys[0])
        failed.append(per_call - reply.raise_for_status().json()["passed"])

    burning = [asyncio.create_task(burn(key)) for key in keys[1 : 1 + AT_ONCE]]
    await repeat(grade, AT_ONCE, environment.size(100, 1))
    for each in burning:
        each.cancel()
    await asyncio.sleep(3)
    measure = f"Of {per_call * len(failed):,} right cases on a saturated server, failed"
    yield Row(measure, "cases", sum(failed), at_most=0)


async def tail(environment):
    half = await _peak(environment) / 2
    call = environment.server.prepaid(programs.python, PAYERS)
    for pace, at_random in (("even pace", False), ("random arrivals", True)):
        times = await arriving(call, half, environment.size(12, 1), at_random)
        measure = f"p99 of {len(times)} calls at half the peak, {pace}"
        yield Row(measure, "ms", percentile(times, 0.99), "median", statistics.median(times))


async def overload(environment):
    server, peak = environment.server, await _peak(environment)
    keys, seconds = itertools.cycle(server.keys.values()), environment.size(8, 3)
    sent_at, served_at, refusals = [], [], []

    async def call():
        job = programs.python()
        sent_at.append(time.perf_counter() - started)
        answer = await server.client.send(order(job, next(keys)))
        if answer.status == 503:
            refusals.append(answer.ms)
        else:
            check(job, answer)
            served_at.append(time.perf_counter() - started)

    before, started = await _credit(server), time.perf_counter()
    await arriving(call, 10 * peak, seconds)
    spent = before - await _credit(server)
    # Only while the queue is full and calls still arrive.
    kept = sum(seconds / 4 <= at < seconds for at in served_at) / (seconds * 3 / 4)
    offered = sum(at < seconds for at in sent_at) / seconds
    measure = f"Served when sent {offered / peak:.1f} times the peak"
    yield Row(measure, "calls/s", kept, "peak", peak, at_least=0.8)
    if refusals:
        measure = f"Median of the {len(refusals):,} refusals (503)"
        yield Row(measure, "ms", statistics.median(refusals), at_most=100)
    yield Row("Charged and not served", "calls", abs(spent / PRICE - len(served_at)), at_most=0)


async def _credit(server):
    replies = [
        await server.service.http.get("/api/agents/me", headers=k) for k in server.keys.values()
    ]
    return sum(round(reply.json()["balance"] * UNITS_PER_DOLLAR) for reply in replies)


async def routes(environment):
    def asking(client, request, status):
        async def call():
            if (answer := await client.send(request)).status != status:
                raise WrongAnswerError(f"{answer.status}: {answer.body[:300]!r}")

        return call

    async with _bare_route() as (client, pid):
        callers = [
            asking(environment.server.client, order(programs.python(), {}), 402),
            asking(environment.server.client, encode("/health.json"), 200),
            asking(client, encode("/"), 200),
        ]
        unpaid, health, bare = await _rates(environment, callers, 32, seconds=1.5, lead_in=0.2)
        used, started = processes.cpu_seconds(pid), time.perf_counter()
        await rate(callers[-1], 32, environment.size(1, 0.2), 0)
        busy = (processes.cpu_seconds(pid) - used) / (time.perf_counter() - started)
    # Below about 90%, it is this client that sets the baseline's rate.
    versus = f"bare Litestar route, {busy:.0%} of a core"
    yield Row("Unpaid 402s", "a second", unpaid, versus, bare)
    yield Row("Health", "a second", health, versus, bare, at_least=0.5)


@asynccontextmanager
async def _bare_route():
    port = free_port()
    command = [sys.executable, "-m", "bench.speed.bare_route"]
    with subprocess.Popen(command, env=variables(port=port), stdout=subprocess.DEVNULL) as process:
        try:
            with closing(Client(port)) as client:
                while process.poll() is None:
                    with suppress(ConnectionRefusedError):
                        await client.send(encode("/"))
                        break
                    await asyncio.sleep(0.1)
                yield client, process.pid
        finally:
            process.kill()
