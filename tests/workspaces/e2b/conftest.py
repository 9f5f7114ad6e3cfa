import pytest

from harness.services import api_key


def point_at(monkeypatch, service, key):
    """Without E2B_DOMAIN, a client might call E2B itself."""
    url = f"{service.url}/compat/e2b"
    given = {"API_URL": url, "SANDBOX_URL": url, "DOMAIN": "localhost", "API_KEY": api_key(key)}
    for name, value in given.items():
        monkeypatch.setenv(f"E2B_{name}", value)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "*")


@pytest.fixture
async def key(service, monkeypatch):
    """The header of the key that E2B's clients use. Its sandboxes are killed afterwards."""
    _, key = await service.agent(funds=1_000_000)
    point_at(monkeypatch, service, key)
    yield key
    own = {"X-API-Key": api_key(key)}
    listed = await service.http.get("/compat/e2b/v2/sandboxes", headers=own)
    for each in listed.json() if listed.is_success else ():
        await service.http.delete(f"/compat/e2b/sandboxes/{each['sandboxID']}", headers=own)
