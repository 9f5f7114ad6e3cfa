import pytest

from tests.rig.trials import trials_on


@pytest.fixture(scope="module")
async def box(each_backend):
    async with trials_on(each_backend) as trials:
        yield trials


@pytest.fixture(scope="module")
async def proven(box):
    await box.prove_limits()
    return box


@pytest.fixture
async def cell(proven):
    """For a hostile program. Afterwards, the next call must be served as if nothing happened."""
    yield proven
    after = await proven.run("import os; print(sorted(os.listdir()))")
    assert (after.status, after.output) == ("ok", "['main.py', 'out']\n")
