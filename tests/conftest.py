"""Fixtures that start real parts. A test whose part is missing fails; it never skips."""

import functools
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import uvloop
from hypothesis import settings as hypothesis_settings

from app.devnet import anvil
from app.server import parts
from app.settings import read_settings
from tests.rig import postgres as postgres_server
from tests.rig.services import in_process, on_chain, variables

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

BACKENDS = {
    "default": {},
    "docker": {"backend": "docker"},
    "gvisor": {"backend": "docker", "docker_runtime": "runsc"},
}


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@functools.cache
def isolation(name):
    walls = parts.isolation(read_settings(variables(**BACKENDS[name])), for_strangers=False)
    walls.build(print)
    return walls


@pytest.fixture(scope="session")
def walls():
    """The backend that `tollbox dev` would choose here."""
    return isolation("default")


@pytest.fixture(
    scope="module", params=["default", pytest.param("docker", marks=pytest.mark.docker)]
)
def each_backend(request):
    return isolation(request.param)


@pytest.fixture(scope="session")
def chain(tmp_path_factory):
    """Shared, so a test that stops its mining, reorganises it or moves its clock needs another."""
    binary = anvil.install(read_settings().runtime_dir, print)
    with anvil.running(binary, tmp_path_factory.mktemp("chain"), lasting=False) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    with postgres_server.running() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database_url(request):
    """None for SQLite."""
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


async def _opener(chain, walls):
    async with AsyncExitStack() as stack:

        async def open_one(chain=chain, walls=walls, **settings):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tollbox-")))
            given = on_chain(chain, **{"data_dir": folder, "pool_mib": 32} | settings)
            return await stack.enter_async_context(in_process(chain, walls, given))

        yield open_one


@pytest.fixture
async def open_shop(chain, walls):
    """`await open_shop(**settings)` starts a service that lasts for the test."""
    async for open_one in _opener(chain, walls):
        yield open_one


@pytest.fixture(scope="module")
async def open_shared_shop(chain, walls):
    """The same, for a module's fixtures."""
    async for open_one in _opener(chain, walls):
        yield open_one


@pytest.fixture(scope="module")
async def shop(open_shared_shop):
    """A service with default settings, shared by a module."""
    return await open_shared_shop()
