import pytest

from tests.conftest import build_isolation
from tests.support.sandboxes import open_runner


@pytest.fixture(
    scope="module", params=["default", "forked", pytest.param("docker", marks=pytest.mark.docker)]
)
async def runner(request):
    is_forked = request.param == "forked"
    isolation = build_isolation("default" if is_forked else request.param)
    async with open_runner(isolation, "payer" if is_forked else None) as runner:
        yield runner


@pytest.fixture(scope="module")
async def checked_runner(runner):
    await runner.check_limits()
    return runner


@pytest.fixture
async def guarded_runner(checked_runner):
    """For a hostile program. Afterwards, the next call must be served as if nothing happened."""
    yield checked_runner
    after = await checked_runner.run("import os; print(sorted(os.listdir()))")
    assert (after.status, after.output) == ("ok", "['main.py', 'out']\n")
