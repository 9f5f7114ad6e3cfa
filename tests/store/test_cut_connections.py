"""PostgreSQL's connections, cut as a restarting proxy cuts them."""

import pytest
from sqlalchemy import func, insert, select, text
from sqlalchemy.exc import DBAPIError

from app.store.db import Database
from app.store.tables import accounts
from tests.support.ledger import differences, sql, unique_program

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
