import asyncio

from app.sandbox.languages import LANGUAGES
from app.sandbox.pool import Pool
from app.sandbox.tiers import TIERS
from app.units import MIB
from harness.services import eventually
from tests.support.sandboxes import SandboxRunner

PYTHON = LANGUAGES["python"].boot


async def test_the_pool_follows_demand_within_its_budget(isolation):
    budget = 3 * PYTHON.idle_memory + MIB
    with isolation.open() as backend:
        async with Pool(backend, budget) as pool:
            runner = SandboxRunner(pool, isolation)
            await asyncio.gather(*(runner.run("") for _ in range(6)))
            await eventually(lambda: pool.warm == {("basic", "python"): 3}, 120)

            await asyncio.gather(*(runner.run("", tier=TIERS["standard"]) for _ in range(6)))
            moved = {("basic", "python"): 0, ("standard", "python"): 3}
            await eventually(lambda: pool.warm == moved, 120)


async def test_a_sandbox_that_died_while_waiting_is_not_handed_out(isolation):
    with isolation.open() as backend:
        async with Pool(backend, 32 * MIB) as pool:
            runner = SandboxRunner(pool, isolation)
            await runner.run("")
            await eventually(lambda: pool.warm["basic", "python"] == 2, 120)
            for sandbox in next(iter(pool._groups.values())).waiting:
                await sandbox.box.kill()
            await eventually(lambda: pool.warm["basic", "python"] == 0, 120)

            assert (await runner.run("print(1)")).output == "1\n"
