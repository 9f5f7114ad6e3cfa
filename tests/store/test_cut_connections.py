"""PostgreSQL's connections, cut as a restarting proxy cuts them."""

import asyncio

import pytest
from eth_account import Account
from sqlalchemy import func, insert, select, text
from sqlalchemy.exc import DBAPIError

from app.store.db import Database
from app.store.tables import accounts
from harness import postgres as postgres_server
from harness.services import sql
from tests.support.ledger import differences, first_claim, persist, states, unique_program

pytestmark = pytest.mark.postgres

CUT_THE_OTHERS = text(
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
    "WHERE datname = current_database() AND pid != pg_backend_pid()"
)


async def test_no_call_fails_for_a_stale_connection(start_service, postgres):
    service = await start_service(database_url=postgres.new_database())
    wallet, (_, key) = service.wallet(), await service.agent()

    for _ in range(3):
        for headers in (wallet.pay(), key, wallet.pay(), key):
            assert (await service.execute(unique_program(), headers)).status_code == 200
        assert sql(service, CUT_THE_OTHERS)

    assert await differences(service) == []


async def test_after_an_outage_a_retry_on_another_replica_is_not_charged(start_service, runs):
    with postgres_server.running() as server:
        shared = {"database_url": server.new_database(), "pay_to": Account.create().address}
        first, second = [await start_service(**shared) for _ in range(2)]
        wallet, body = first.wallet(), unique_program()
        runs.may_go.clear()
        call = asyncio.create_task(first.execute(body, wallet.pay()))
        await first_claim(first, wallet.address, lambda claim: claim.state == "paid")
        server.stop()
        runs.may_go.set()
        assert (await call).json()["code"] == "database_failed"
        server.start()

        await first_claim(first, wallet.address, lambda c: not c.attended_by and not c.lease_until)

        assert (await persist(lambda: second.execute(body, wallet.pay()))).json()["success"]
        assert states(first, wallet.address) == ["paid", "alias"]


def test_a_transaction_runs_again_only_if_it_cannot_have_been_committed(postgres, tmp_path):
    with Database(postgres.new_database(), tmp_path) as database:
        tries = []

        def cut():
            with database.engine.connect() as other:
                other.execute(CUT_THE_OTHERS)

        def write(connection, *, cut_last):
            tries.append(connection.execute(insert(accounts).values(id=str(len(tries)), balance=1)))
            if len(tries) % 2:
                cut()
            if not cut_last:
                connection.execute(select(1))

        database.transact(lambda db: write(db, cut_last=False))
        with pytest.raises(DBAPIError):
            database.transact(lambda db: write(db, cut_last=True))

        assert len(tries) == 3
        assert database.transact(lambda db: db.scalar(select(func.sum(accounts.c.balance)))) == 1
