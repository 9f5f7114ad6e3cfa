import pytest

from tests.executions.agents import Author


@pytest.fixture
async def author(shop):
    return await Author.of(shop)
