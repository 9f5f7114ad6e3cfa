"""A database file from before incremental vacuum still gives its room back."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from app.store.volume import Volume
from app.units import MIB


@pytest.mark.parametrize("auto_vacuum", ["NONE", "INCREMENTAL"])
def test_a_pruned_file_shrinks_once_the_disk_is_nearly_full(tmp_path, monkeypatch, auto_vacuum):
    file, usage = tmp_path / "tollbox.db", shutil.disk_usage(tmp_path)
    with closing(sqlite3.connect(file)) as database:
        database.executescript(
            f"PRAGMA auto_vacuum={auto_vacuum}; PRAGMA journal_mode=WAL; CREATE TABLE t (a);"
            f"INSERT INTO t VALUES ('kept'), (zeroblob({12 * MIB}));"
            "DELETE FROM t WHERE a != 'kept'"
        )
    volume = Volume(file)
    volume.maintain()
    assert file.stat().st_size > 12 * MIB

    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=40 * MIB))
    volume.maintain()

    with closing(sqlite3.connect(file)) as database:
        assert database.execute("SELECT a FROM t").fetchall() == [("kept",)]
    assert file.stat().st_size < MIB
