"""The migrations, and what keeps the size of the ledger out of a call."""

import secrets

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Engine, event, insert, inspect, text, update
from sqlalchemy.exc import IntegrityError

from app.payments.credit.accounts import open_account
from app.payments.exact.payers import Payers
from app.payments.unfinished import refund_uncollected, return_abandoned
from app.store.db import Database
from app.store.locks import StoreError
from app.store.tables import accounts, claims, metadata, results
from tests.support.ledger import keyed, ledger_of, unique_program


@pytest.fixture
def database(database_url, tmp_path):
    with Database(database_url, tmp_path) as opened:
        yield opened


def partial_indexes(connection):
    option = f"{connection.dialect.name}_where"
    found = inspect(connection).get_indexes("claims")
    return {each["name"]: str(each.get("dialect_options", {}).get(option)) for each in found}


def test_the_migrations_build_the_tables_that_the_code_expects(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        migrated = partial_indexes(connection)
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert partial_indexes(connection) == migrated


def test_a_database_from_a_later_release_is_refused(database, database_url, tmp_path):
    database.transact(lambda db: db.execute(text("UPDATE alembic_version SET version_num = '99'")))

    with pytest.raises(StoreError, match="99"), Database(database_url, tmp_path):
        pass


def old_claim(payer, network):
    """Long since paid, delivered and confirmed."""
    names = {name: secrets.token_hex(16) for name in ("id", "nonce", "fingerprint", "idempotency")}
    times = dict.fromkeys(("created_at", "paid_at", "stored_at", "delivered_at"), 1.0)
    terms = {"network": network, "asset": "usdc", "payer": payer, "amount": 1, "product": "run"}
    return names | times | terms | {"state": "paid", "tx": "0x", "failures": 0}


async def test_the_database_itself_refuses_a_second_claim_and_an_overdraft(database):
    first = old_claim("0x1", "base")
    await database.change(insert(claims), **first)
    await database.write(lambda db: open_account(db, "a"))

    with pytest.raises(IntegrityError):
        await database.change(insert(claims), **first | {"id": "another"})
    with pytest.raises(IntegrityError):
        await database.change(update(accounts).values(balance=-1))


def cost(connection, statement, values):
    """SQLite's steps or PostgreSQL's pages, for a statement that is then undone."""
    if connection.dialect.name == "postgresql":
        explained = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}"
        plan = connection.exec_driver_sql(explained, values).scalar()[0]["Plan"]
        connection.rollback()
        return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
    steps, raw = [], connection.connection.driver_connection
    raw.execute("BEGIN")
    raw.set_progress_handler(lambda: steps.append(1), 10)
    raw.execute(statement, values).fetchall()
    raw.set_progress_handler(None, 0)
    raw.rollback()
    return len(steps)


@pytest.mark.slow
async def test_no_query_of_a_call_or_a_background_job_grows_with_the_ledger(
    start_service, database_url
):
    service = await start_service(database_url=database_url)
    wallet, (agent_id, key), asked = service.wallet(), await service.agent(), {}
    payers = [(wallet.address.lower(), service.terms.network.caip2), (agent_id, "credit")]

    def note(_connection, _cursor, statement, values, *_):
        if statement.startswith(("SELECT", "UPDATE", "DELETE")) and (
            "claims" in statement or "results" in statement
        ):
            asked[statement] = values

    with service.database() as database:
        old = [old_claim(*payer) for payer in payers * 10_000]
        kept = [{"id": each["id"], "body": b"{}", "expires_at": 2.0**33} for each in old]
        await database.write(lambda db: db.execute(insert(claims), old))
        await database.write(lambda db: db.execute(insert(results), kept))
        if database_url:
            await database.change(text("ANALYZE"))
        ledger = ledger_of(service, database)
        event.listen(Engine, "before_cursor_execute", note)
        try:
            body = unique_program()
            for headers in (wallet.pay(), wallet.pay(), key, key):
                assert (await service.execute(body, keyed(headers))).status_code == 200
            for job in (
                ledger.due(),
                return_abandoned(ledger),
                refund_uncollected(ledger, 1),
                ledger.results.prune(),
            ):
                await job
            await Payers(database).is_customer("0x0")
        finally:
            event.remove(Engine, "before_cursor_execute", note)

        with database.engine.connect() as connection:
            costs = {each: cost(connection, each, values) for each, values in asked.items()}
            scan = cost(connection, "SELECT count(*) FROM claims WHERE product = 'x'", ())

    assert len(costs) > 12
    assert {each: found for each, found in costs.items() if found > scan / 10} == {}
