"""A data folder is never opened with a ledger that is not its own."""

import pytest
from sqlalchemy import create_engine, inspect, make_url

from app.payments.credit.accounts import open_account
from app.store.db import SQLITE_FILE, Database
from app.store.locks import StoreError
from app.store.replicas import Replica


def serve(url, folder, *, sells=True):
    with Database(url, folder) as database:
        Replica(database, folder)
        if sells:
            database.transact(lambda db: open_account(db, folder.name))


def assert_refused(url, folder):
    before = sorted(folder.iterdir())
    with pytest.raises(StoreError, match="tollbox restore"), Database(url, folder):
        pass
    assert sorted(folder.iterdir()) == before


def tables(url):
    with create_engine(make_url(url).set(drivername="postgresql+psycopg")).connect() as connection:
        return inspect(connection).get_table_names()


@pytest.mark.postgres
def test_an_sqlite_ledger_is_not_left_behind_by_a_database_url(postgres, tmp_path):
    serve(None, tmp_path / "data")
    empty, other = postgres.new_database(), postgres.new_database()
    serve(other, tmp_path / "other")

    assert_refused(empty, tmp_path / "data")
    assert_refused(other, tmp_path / "data")
    assert tables(empty) == []


@pytest.mark.postgres
def test_a_postgres_servers_folder_needs_its_database(postgres, tmp_path):
    serve(url := postgres.new_database(), tmp_path / "data")

    assert_refused(None, tmp_path / "data")
    assert_refused(empty := postgres.new_database(), tmp_path / "data")
    assert tables(empty) == []
    serve(url, tmp_path / "data", sells=False)
    serve(url, tmp_path / "new replica")


@pytest.mark.parametrize("loss", ["removed", "emptied"])
def test_a_lost_sqlite_file_is_not_replaced_with_an_empty_ledger(tmp_path, loss):
    serve(None, tmp_path)
    (tmp_path / SQLITE_FILE).write_bytes(b"")
    if loss == "removed":
        (tmp_path / SQLITE_FILE).unlink()

    with pytest.raises(StoreError, match="tollbox restore"):
        serve(None, tmp_path)


def test_disks_are_not_served_with_a_ledger_that_has_sold_nothing(database_url, tmp_path):
    serve(database_url, tmp_path, sells=False)
    (tmp_path / "workspaces").mkdir()
    (tmp_path / "workspaces/ws_1").touch()

    with pytest.raises(StoreError, match="tollbox restore"):
        serve(database_url, tmp_path)
