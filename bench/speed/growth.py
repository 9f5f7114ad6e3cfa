"""What grows with use: memory over many calls, and time and memory with larger inputs."""

import asyncio
import secrets
import time

import msgspec
from sqlalchemy import insert

from app.payments.claim import Claim
from app.payments.credit.accounts import CREDIT
from app.sandbox.languages import BUILT_IN
from app.store.tables import claims, results
from bench.speed import processes, programs
from bench.speed.environment import PAYERS
from bench.speed.load import in_turns, repeat
from bench.speed.programs import WrongAnswerError
from bench.speed.rows import Row
from bench.speed.throughput import AT_ONCE
from harness.services import program
from harness.wallets import PRICE


async def memory(environment):
    server, calls = environment.server, environment.size(20_000, 40)
    # The server's work is the same for every language, and bash gets through the calls soonest.
    call = server.prepaid(programs.bash, PAYERS)
    await repeat(call, AT_ONCE, calls // 10)
    early = processes.resident_mib(server.pid)
    await repeat(call, AT_ONCE, calls - calls // 10)
    late = processes.resident_mib(server.pid)
    measure = f"Server's memory after {calls:,} calls"
    yield Row(measure, "MiB", late, at_most=200)
    yield Row(measure, "MiB", late, f"after {calls // 10:,}", early, 1.05)


async def idle_pool(environment):
    server, burst = environment.server, environment.size(8, 1)
    for language in BUILT_IN.values():
        body = program(language.prints_version, language.name, "standard")
        keys = list(server.keys.values())[:burst]
        for reply in await asyncio.gather(*(server.service.execute(body, key) for key in keys)):
            if not reply.json().get("success"):
                raise WrongAnswerError(reply.text[:300])
    for job in (programs.pandas, programs.chart, programs.model, programs.cell, programs.python):
        await repeat(server.prepaid(job, PAYERS), burst, burst)
    await asyncio.sleep(environment.size(10, 1))
    idle, budget = processes.descendants_mib(server.pid), server.service.settings.pool_mib
    measure = "Idle pool after a burst in each language and with each library"
    yield Row(measure, "MiB", idle, "budget", budget, 1)
    payers = environment.size(100, 2)
    for _, key in [await server.service.agent(f"payer{n}") for n in range(payers)]:
        for job in (programs.python, programs.python, programs.python):
            await server.client.caller(job, [key.copy])()
    await asyncio.sleep(environment.size(5, 1))
    idle = processes.descendants_mib(server.pid)
    yield Row(f"Idle pool after calls from {payers} payers", "MiB", idle, "budget", budget, 1)


async def scaling(environment):
    """Two new servers, of which one gets ten times as much of everything."""
    rows = environment.size(10_000, 50)
    async with environment.new_server() as large, environment.new_server() as small:

        async def compare(measure, jobs, versus, at_most, rounds):
            callers = [
                server.prepaid(job) for server, job in zip((large, small), jobs, strict=True)
            ]
            more, less = await in_turns(callers, environment.size(rounds, 1), 0.1)
            return Row(measure, "ms", more, versus, less, at_most)

        _fill_ledger(large, 10 * rows)
        _fill_ledger(small, rows)
        measure = f"A call with {10 * rows:,} ledger rows"
        yield await compare(measure, [programs.python] * 2, f"{rows:,} rows", 1.1, 30)

        idle = [processes.resident_mib(server.pid) for server in (large, small)]
        for server in (large, small):
            processes.reset_peak(server.pid)
        for measure, jobs_of, size, versus in (
            ("4 MB of output", programs.printing, 400_000, "0.4 MB"),
            ("1,000 files in", programs.reading, 100, "100 files"),
            ("100 files out", programs.writing, 10, "10 files"),
        ):
            yield await compare(measure, [jobs_of(10 * size), jobs_of(size)], versus, 10, 5)
        more, less = (
            processes.peak_mib(large.pid) - idle[0],
            processes.peak_mib(small.pid) - idle[1],
        )
        yield Row("Server's extra memory for those three", "MiB", more, "a tenth", less, 10)


def _fill_ledger(server, count):
    """With finished calls of the very agent whose calls are timed."""
    payer, now = next(iter(server.keys)), time.time()
    times = dict.fromkeys(("created_at", "paid_at", "stored_at", "delivered_at"), now)
    same = {"network": CREDIT, "asset": CREDIT, "payer": payer, "amount": PRICE, **times}
    rows = [
        msgspec.structs.asdict(
            Claim(id=name, nonce=name, fingerprint=2 * name, product="run", state="paid", **same)
        )
        for name in (secrets.token_hex(16) for _ in range(count))
    ]
    bodies = [{"id": row["id"], "expires_at": now + 86400, "body": b" " * 250} for row in rows]
    with server.service.database() as database:
        database.transact(lambda connection: connection.execute(insert(claims), rows))
        database.transact(lambda connection: connection.execute(insert(results), bodies))
