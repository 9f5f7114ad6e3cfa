import pytest

from tests.feed.agents import Author


@pytest.fixture
async def author(service):
    return await Author.of(service)
