import pytest

from tests.support.runs import running_on


@pytest.fixture(scope="module")
async def run(all_languages):
    async with running_on(all_languages, pool_mib=0) as run:
        yield run
