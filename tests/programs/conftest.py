import pytest

from app.executions.request import read_program
from app.executions.result import describe
from app.sandbox.tiers import TIERS
from app.server import wiring
from app.settings import read_settings
from tests.support.services import program, variables


@pytest.fixture(scope="module")
async def run(each_backend):
    """`await run(code, ...)` takes a request's fields and returns its answer, with no payment."""
    async with wiring.engine(read_settings(variables(pool_mib=96)), each_backend) as engine:

        async def run_one(code, language="python", tier="standard", **more):
            wanted = read_program(program(code, language, **more), TIERS[tier])
            async with engine.reserve(wanted, "tester") as start:
                return describe("exec_test", wanted, await start(None))

        yield run_one
