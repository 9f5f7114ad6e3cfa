import pytest

from harness.services import program
from tests.packages.registries import running


@pytest.fixture(scope="module")
async def registries():
    async with running() as started:
        yield started


@pytest.fixture(scope="module")
async def service(start_shared_service, registries, each_backend):
    return await start_shared_service(isolation=each_backend, slots=16, **registries.settings)


@pytest.fixture
def buyer(service):
    """`await buyer()` gives a new payer's `run(code, ...)`, which returns status and answer."""

    async def new(service=service):
        _, key = await service.agent()

        async def run(code, language="python", tier="standard", **more):
            reply = await service.execute(program(code, language, tier, **more), key)
            return reply.json() | {"http": reply.status_code}

        run.key = key
        return run

    return new


@pytest.fixture
async def run(buyer):
    return await buyer()
