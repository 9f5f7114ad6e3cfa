import asyncio
import random

import pytest

from harness.services import Service, as_process, eventually, on_chain, program
from tests.support import leftovers
from tests.support.restarts import check_nothing_survives_kill_9, in_a_run

MIXED = [
    (program("print(1)"), "ok"),
    (program("raise SystemExit(3)", tier="standard"), "error"),
    (program("open('out/a', 'w').write(input())", stdin="x"), "ok"),
    (program("import os; os.abort()"), "error"),
    (program("console.log(1)", "js"), "ok"),
    (program("let a: number = ", "ts"), "error"),
    (program("sleep 99 & setsid sleep 99 & echo 1", "sh"), "ok"),
    (program("cat a", "sh", files=[{"path": "a", "content": "b"}]), "ok"),
    (program("sleep 99 | cat", "sh", timeoutSecs=0.05), "timeout"),
    (program("head -c 1100000 /dev/zero | tr '\\0' x", "sh"), "output_limit"),
]


def settings_for(isolation, chain, folder, **more):
    return on_chain(chain, folder / "data", backend=isolation.backend, **more)


@pytest.mark.slow
@pytest.mark.timeout(1800)
async def test_nothing_is_left_after_two_thousand_mixed_runs(each_backend, chain, tmp_path):
    # With no pool, all that remains is a leftover. A container takes a hundred times as long.
    runs = 2000 if each_backend.backend == "native" else 100
    given = settings_for(each_backend, chain, tmp_path, pool_mib=0)
    service, choose = Service(chain, given), random.Random(7).choice

    async def call(key, count):
        for _ in range(count):
            body, status = choose(MIXED)
            assert (await service.execute(body, key)).json().get("status") == status

    def is_as_before():
        assert leftovers.mounts_under(tmp_path) == []
        return (
            not leftovers.boxes_of(server.pid, each_backend)
            and set(leftovers.descendants(server.pid)) <= processes
            and leftovers.descriptors(server.pid) <= descriptors
        )

    with as_process(["dev"], given | {"rpc_url": None}, tmp_path / "log") as server:
        _, key = await service.agent()
        await asyncio.gather(*(call(key, 10) for _ in range(4)))
        await eventually(lambda: not leftovers.boxes_of(server.pid, each_backend))
        processes = set(leftovers.descendants(server.pid))
        descriptors = leftovers.descriptors(server.pid)
        await asyncio.gather(*(call(key, runs // 4) for _ in range(4)))
        await eventually(is_as_before, 90)


@pytest.mark.slow
async def test_nothing_is_left_after_kill_9_and_a_restart(each_backend, chain, tmp_path):
    await check_nothing_survives_kill_9(each_backend, chain, tmp_path, [in_a_run, in_a_run])
