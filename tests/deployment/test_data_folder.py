"""A server refuses a data folder that would split its ledger in two."""

import socket

import pytest

from app.settings import SettingsError
from app.store.db import Database


@pytest.fixture
def machines(monkeypatch):
    """The addresses that Fly's DNS gives for the app. No query leaves this process."""
    addresses, real = ["fdaa::1"], socket.getaddrinfo

    def resolve(host, *more, **options):
        if host != "shop.internal":
            return real(host, *more, **options)
        return [(socket.AF_INET6, socket.SOCK_STREAM, 6, "", (it, 0, 0, 0)) for it in addresses]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setenv("FLY_APP_NAME", "shop")
    monkeypatch.setenv("FLY_PRIVATE_IP", "fdaa:0:0::1")
    return addresses


async def test_a_second_fly_machine_starts_no_ledger_of_its_own(start_service, machines):
    await start_service()
    machines.append("fdaa::2")

    with pytest.raises(SettingsError, match="TOLLBOX_DATABASE_URL"):
        await start_service()


async def test_the_machine_that_has_the_ledger_starts_beside_another(
    start_service, machines, tmp_path
):
    with Database(None, tmp_path):
        machines.append("fdaa::2")

    assert (await (await start_service(data_dir=tmp_path)).http.get("/ready")).is_success
