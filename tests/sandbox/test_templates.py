"""Which sandboxes are copies of a template. test_escapes.py and others try what confines one."""

import asyncio
import os
import signal

import pytest

from app.sandbox.backends import templates
from app.sandbox.languages import LANGUAGES
from app.sandbox.pool import Pool
from app.sandbox.program import Program, SandboxError
from app.units import MIB
from harness.services import eventually
from tests.support.sandboxes import BASIC, open_runner

SEEDS = "import random, ssl, numpy\nprint(hash('a'), random.random(), numpy.random.rand(), "
SEEDS += "ssl.RAND_bytes(9).hex())"


@pytest.fixture
async def pool(isolation):
    with isolation.open() as backend:
        async with Pool(backend, 256 * MIB) as pool:
            yield pool


async def run(pool, payer, code="print(hash('a'))"):
    program = Program(LANGUAGES["python"], BASIC, code, 60)
    async with pool.take(BASIC, program.boot, payer=payer) as sandbox:
        return (await sandbox.run(program)).stdout


async def with_template(pool, payer, code="1"):
    for _ in range(2):
        await run(pool, payer, code)
    return await eventually(
        lambda: [
            group.template
            for kind, group in pool._groups.items()
            if kind.payer == payer and group.template and group.template.is_ready
        ],
        120,
    )


async def test_payers_share_no_hash_seed_and_runs_no_random_number(pool):
    seen = []
    for payer in ("one", "other"):
        await with_template(pool, payer, SEEDS)
        seen += [(await run(pool, payer, SEEDS)).split() for _ in range(2)]

    hashes, *numbers = zip(*seen, strict=True)
    assert hashes[0] == hashes[1] != hashes[2] == hashes[3]
    assert [len(set(each)) for each in numbers] == [4] * 3


async def test_a_copy_cannot_reach_its_neighbour_or_its_template(isolation):
    waits = """
        import os, socket, time
        server = socket.create_server(("127.0.0.1", 7777)); open("/tmp/mine", "w"); os.openpty()
        time.sleep(2); print(os.nice(0))
    """
    reaches = """
        import os, signal, socket, time
        time.sleep(1)
        print(socket.socket().connect_ex(("127.0.0.1", 7777)) > 0, end=" ")
        print(os.listdir("/dev/pts"), os.path.exists("/tmp/mine"))
        print([line.split()[1] for line in open("/proc/self/status") if line.startswith("Cap")])
        os.setpriority(os.PRIO_USER, 0, 9)
        os.kill(0, signal.SIGKILL)
    """
    async with open_runner(isolation, "payer") as runner:
        await runner.check_limits()
        waited, reached = await asyncio.gather(runner.run(waits), runner.run(reaches))

    assert (waited.status, int(waited.stdout)) == ("ok", os.nice(0))
    assert reached.stdout == f"True ['ptmx'] False\n{['0' * 16] * 5}\n"


async def test_a_hundred_payers_stay_within_the_budget(pool):
    for payer in [*map(str, range(100))] * 2:
        await run(pool, payer)

    groups = pool._groups.values()
    assert 2 < sum(bool(each.template) for each in groups) < 100
    assert sum(each.memory(len(each.waiting)) for each in groups) <= 256 * MIB


async def test_a_template_that_dies_is_our_failure_and_the_next_call_is_served(pool):
    [template] = await with_template(pool, "payer")
    running = asyncio.create_task(run(pool, "payer", "import time; time.sleep(60)"))
    await asyncio.sleep(1)

    os.kill(template._process._process.pid, signal.SIGKILL)

    with pytest.raises(SandboxError):
        await running
    assert await run(pool, "payer", "print(1)") == "1\n"


async def test_where_no_copy_can_be_confined_programs_run_the_other_way(pool, monkeypatch):
    request = templates.Template.request
    monkeypatch.setattr(
        templates.Template, "request", lambda it, facts, fds: request(it, (0,), fds)
    )

    with pool.expecting_many(BASIC, LANGUAGES["python"].boot, "payer"):
        printed = [await run(pool, "payer") for _ in range(3)]

    assert len(set(map(int, printed))) == 3
