"""Fixtures that start real parts. A test whose part is missing fails; it never skips."""

import faulthandler
import functools
import os
import secrets
import signal
import tempfile
import threading
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
import pytest_timeout
import uvloop
from hypothesis import settings as hypothesis_settings
from xdist.scheduler import LoadFileScheduling

from app.devnet import anvil
from app.server import wiring
from app.settings import read_settings
from harness import postgres as postgres_server
from harness.services import in_process, on_chain, variables
from tests.support.faults import facilitator, node, own_chain, runs, shared_facilitator, shared_node
from tests.support.ledger import audited_service, shared_database_url
from tests.support.leftovers import descendants
from tests.upgrade.release import unpack, upgraded

__all__ = [
    "audited_service",
    "facilitator",
    "node",
    "own_chain",
    "runs",
    "shared_database_url",
    "shared_facilitator",
    "shared_node",
    "unpack",
    "upgraded",
]

pytest.register_assert_rewrite(
    *(f"tests.support.{name}" for name in ("manual", "openapi", "pages", "restarts", "results"))
)
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

# The four that every runtime has, whatever else is installed on this machine.
os.environ["TOLLBOX_LANGUAGES"] = "python"
# Nothing listens there, so no test reaches a registry that it has not started.
os.environ["TOLLBOX_PYPI_URL"] = os.environ["TOLLBOX_NPM_URL"] = "http://127.0.0.1:1"
BACKENDS = {
    "default": {},
    "docker": {"backend": "docker"},
    "gvisor": {"backend": "docker", "docker_runtime": "runsc"},
}


@pytest.fixture(autouse=True)
def config_folder(monkeypatch, tmp_path_factory):
    """So that no test reads or changes the wallet of whoever runs it."""
    home = tmp_path_factory.getbasetemp() / f"config-{secrets.token_hex(8)}"
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    return home / "tollbox"


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


STDERR = pytest.StashKey[int]()
TIMER = pytest.StashKey[threading.Timer]()
TIMEOUT = pytest.StashKey[pytest_timeout.Settings]()
POSTGRES = pytest.StashKey[postgres_server.Postgres]()


def pytest_configure(config):
    config.stash[STDERR] = os.dup(2)  # While a test runs, descriptor 2 is captured.


def _exit_after_timeout(item, seconds):
    """No fixture is torn down after this, so it stops what they have started."""
    if pytest_timeout.is_debugging():
        return
    stash = item.config.stash
    try:
        os.write(stash[STDERR], f"\nTimeout after {seconds:g} s: {item.nodeid}\n".encode())
        faulthandler.dump_traceback(stash[STDERR])
        for pid in descendants(os.getpid()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if POSTGRES in stash:  # A daemon, and so no descendant.
            stash[POSTGRES].stop()
    finally:
        os._exit(1)


def pytest_timeout_set_timer(item, settings):
    """uvloop swallows what the signal method raises, and the thread method leaves servers up."""
    timer = threading.Timer(settings.timeout, _exit_after_timeout, (item, settings.timeout))
    timer.daemon = True
    item.stash[TIMER], item.stash[TIMEOUT] = timer, settings
    timer.start()
    return True


def pytest_timeout_cancel_timer(item):
    if TIMER in item.stash:
        item.stash[TIMER].cancel()
    return True


@pytest.hookimpl(trylast=True)
def pytest_exception_interact(node):
    """pytest-timeout cancels its timer at a failure, but the teardown may still hang."""
    if TIMEOUT in node.stash and not node.stash[TIMEOUT].func_only:
        pytest_timeout_set_timer(node, node.stash[TIMEOUT])


class FileScheduling(LoadFileScheduling):
    """xdist's own hands the test that ended a worker to the next one, where it hangs again."""

    def remove_node(self, node):
        for tests in self.assigned_work[node].values():
            for test, is_done in tests.items():
                if not is_done:
                    tests[test] = True
                    super().remove_node(node)
                    return test
        return super().remove_node(node)


def pytest_xdist_make_scheduler(config, log):
    return FileScheduling(config, log) if config.getvalue("dist") == "loadfile" else None


# These start first, so that no worker is left alone with a long file at the end.
LONGEST = (
    "tests/test_timeouts.py",
    "tests/bench/",
    "tests/deployment/",
    "tests/packaging/",
    "tests/payments/",
    "tests/workspaces/test_lifecycle.py",
    "tests/workspaces/test_command.py",
    "tests/workspaces/test_containment.py",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


@functools.cache
def build_isolation(name, **settings):
    given = read_settings(variables(**BACKENDS[name], **settings))
    isolation = wiring.isolation(given, for_strangers=False)
    isolation.build(print)
    return isolation


@pytest.fixture(scope="session")
def isolation():
    """The backend that `tollbox dev` would choose here."""
    return build_isolation("default")


@pytest.fixture(
    scope="module", params=["default", pytest.param("docker", marks=pytest.mark.docker)]
)
def each_backend(request):
    return build_isolation(request.param)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("default", marks=pytest.mark.slow),
        pytest.param("docker", marks=pytest.mark.docker),
    ],
)
def all_languages(request):
    """Each backend with every language. The first use downloads a gigabyte."""
    build_isolation("default", languages="all")  # For the plain toolchains.
    return build_isolation(request.param, languages="all")


@pytest.fixture(scope="session")
def chain(tmp_path_factory):
    """Shared, so a test that stops its mining, reorganises it or moves its clock needs another."""
    binary = anvil.install(read_settings().runtime_dir, print)
    with anvil.running(binary, tmp_path_factory.mktemp("chain"), lasting=False) as running:
        yield running


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    with postgres_server.running() as server:
        pytestconfig.stash[POSTGRES] = server
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database_url(request):
    """None for SQLite."""
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


async def _service_starter(chain, isolation):
    async with AsyncExitStack() as stack:

        async def start(chain=chain, isolation=isolation, **settings):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tollbox-")))
            given = on_chain(chain, **{"data_dir": folder, "pool_mib": 32} | settings)
            return await stack.enter_async_context(in_process(chain, isolation, given))

        yield start


@pytest.fixture
async def start_service(chain, isolation):
    """`await start_service(**settings)` starts a service that lasts for the test."""
    async for start in _service_starter(chain, isolation):
        yield start


@pytest.fixture(scope="module")
async def start_shared_service(chain, isolation):
    """The same, for a module's fixtures."""
    async for start in _service_starter(chain, isolation):
        yield start


@pytest.fixture(scope="module")
async def service(start_shared_service):
    """A service with default settings, shared by a module."""
    return await start_shared_service()
