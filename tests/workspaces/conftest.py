import pytest

from tests.workspaces import clients


@pytest.fixture(scope="module")
async def each_workspace(each_backend, tmp_path_factory):
    """A local workspace on each backend, shared by a module."""
    async with clients.local(each_backend, tmp_path_factory.mktemp("workspace")) as workspace:
        yield workspace


@pytest.fixture(scope="module")
async def local(isolation, tmp_path_factory):
    """The same, for tests in which the backend plays no part."""
    async with clients.local(isolation, tmp_path_factory.mktemp("workspace")) as workspace:
        yield workspace


@pytest.fixture(scope="module")
async def bought(service):
    """A workspace on the service, shared by a module."""
    return await clients.buy(service)


@pytest.fixture(scope="module", params=["local", "bought"])
def either(request, local, bought):
    return local if request.param == "local" else bought
