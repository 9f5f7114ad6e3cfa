"""Who may share a database, and what survives its restart."""

import asyncio

import pytest

from app.server import wiring
from app.settings import SettingsError, read_settings
from app.store.db import SQLITE_FILE, Database
from app.store.locks import StoreError
from app.store.replicas import Replica
from harness import postgres as postgres_server
from harness.services import eventually, on_chain, variables
from harness.wallets import PRICE
from tests.support.ledger import (
    differences,
    first_claim,
    keyed,
    persist,
    status_and_code,
    unique_program,
)


def payments(given):
    return wiring.payments(read_settings(variables(**given)))


@pytest.mark.parametrize("shared", ["folder", "linked file", "relayer key"])
async def test_what_only_one_server_may_use_is_refused_to_a_second(chain, tmp_path, shared):
    first, second = on_chain(chain, tmp_path / "a"), on_chain(chain, tmp_path / "b")
    if shared == "linked file":
        (tmp_path / "b").mkdir()
        (tmp_path / "b" / SQLITE_FILE).symlink_to(tmp_path / "a" / SQLITE_FILE)
    else:
        name = "data_dir" if shared == "folder" else "relayer_key"
        second[name] = first[name]

    async with payments(first):
        with pytest.raises(StoreError, match=r"TOLLBOX_(DATA_DIR|RELAYER_KEY)"):
            await payments(second).__aenter__()

    async with payments(second) as opened:
        assert await opened.exact.check() is None


async def test_the_payees_key_is_refused_as_the_relayers(chain, tmp_path):
    given = on_chain(chain, tmp_path)
    async with payments(given) as opened:
        given["pay_to"] = opened.exact.settler.address

    with pytest.raises(SettingsError, match=r"TOLLBOX_RELAYER_KEY.*payee"):
        await payments(given).__aenter__()


@pytest.mark.postgres
async def test_replicas_on_other_machines_cannot_share_a_relayer(postgres, tmp_path):
    url = postgres.new_database()
    with Database(url, tmp_path / "a") as database, Database(url, tmp_path / "b") as other:
        first, second = Replica(database, tmp_path / "a"), Replica(other, tmp_path / "b")
        for replica in (first, second):
            replica.require_exclusive("relayer", "the key is in use")

        def is_alive():
            return other.transact(lambda db: second.sees_alive(db, first.id))

        async with first.joined():
            with pytest.raises(StoreError, match="the key is in use"):
                await second.joined().__aenter__()
            assert is_alive()
        await eventually(lambda: not is_alive())


@pytest.mark.postgres
async def test_a_database_that_dies_during_a_run_costs_the_payer_nothing_more(start_service, runs):
    with postgres_server.running() as server:
        service = await start_service(database_url=server.new_database())
        wallet, body = service.wallet(2 * PRICE), unique_program()
        runs.may_go.clear()
        call = asyncio.create_task(service.execute(body, wallet.pay()))
        await first_claim(service, wallet.address, lambda claim: claim.state == "paid")

        server.stop()
        runs.may_go.set()
        assert status_and_code(await call) == (503, "database_failed")
        assert status_and_code(
            await service.execute(unique_program(), keyed(wallet.pay()))
        ) == status_and_code(await call)
        server.start()

        assert (await persist(lambda: service.execute(body, wallet.pay()))).json()["success"]
        assert (service.revenue(), await differences(service)) == (PRICE, [])
