import pytest

from tests.support.runs import running_on


@pytest.fixture(scope="module")
async def run(each_backend):
    """`await run(code, ...)` takes a request's fields and returns its answer, with no payment."""
    async with running_on(each_backend) as run:
        yield run
