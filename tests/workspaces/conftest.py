import pytest

from tests.workspaces import spaces


@pytest.fixture(scope="module")
async def boxed(each_backend, tmp_path_factory):
    """A local workspace on each backend, shared by a module."""
    async with spaces.local(each_backend, tmp_path_factory.mktemp("workspace")) as space:
        yield space


@pytest.fixture(scope="module")
async def local(walls, tmp_path_factory):
    """The same, for tests in which the backend plays no part."""
    async with spaces.local(walls, tmp_path_factory.mktemp("workspace")) as space:
        yield space


@pytest.fixture(scope="module")
async def bought(shop):
    """A workspace on the service, shared by a module."""
    return await spaces.buy(shop)


@pytest.fixture(scope="module", params=["local", "bought"])
def either(request, local, bought):
    return local if request.param == "local" else bought
