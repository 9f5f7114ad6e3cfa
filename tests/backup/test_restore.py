"""What a restore brings back, what it refuses, and what an interrupted one leaves."""

import io
import itertools
import os
import sqlite3
import subprocess
import tarfile
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
import zstandard
from sqlalchemy import insert, inspect, text

from app.backup import restore as restoring
from app.backup.create import back_up
from app.backup.restore import restore
from app.store.db import SQLITE_FILE, Database, postgres_engine
from app.store.locks import StoreError
from app.store.replicas import Replica
from app.store.tables import results
from app.units import MIB
from tests.backup.folders import DISK, fill, ledger_rows, quietly, tree


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    fill(None, folder := tmp_path_factory.mktemp("original"))
    return folder


@pytest.fixture(scope="module")
def backup(original, tmp_path_factory):
    back_up(None, original, file := tmp_path_factory.mktemp("backup") / "backup", quietly)
    return file


def members(file):
    plain = zstandard.ZstdDecompressor().decompressobj().decompress(file.read_bytes())
    with tarfile.open(fileobj=io.BytesIO(plain)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def packed(files):
    """A text in place of bytes is a link's target."""
    with tarfile.open(fileobj=(plain := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tar.addfile(member)
            else:
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return plain.getvalue()


def archive(files):
    return zstandard.ZstdCompressor(write_checksum=True).compress(packed(files))


def assert_refused(file, url, folder, match):
    before = tree(folder)
    with pytest.raises(StoreError, match=match):
        restore(file, url, folder / "new/data", quietly)
    assert tree(folder) == before
    assert not url or inspect(postgres_engine(url)).get_table_names() == []


def test_a_ledger_moves_to_either_database_and_back(original, backup, database_url, tmp_path):
    restore(backup, database_url, tmp_path / "there", quietly)
    back_up(database_url, tmp_path / "there", tmp_path / "again", quietly)
    restored = restore(tmp_path / "again", None, back := tmp_path / "back?#%41", quietly)

    assert ledger_rows(database_url, tmp_path / "there") == ledger_rows(None, original)
    assert ledger_rows(None, back) == ledger_rows(None, original)
    assert (back / "node").read_text() == (original / "node").read_text()
    disk = back / "workspaces/ws_1"
    assert (disk.read_bytes(), restored.disks, restored.without_disk) == (DISK, 1, 0)
    assert disk.stat().st_blocks * 512 < len(DISK) / 10
    assert [file.stat().st_mode & 0o077 for file in (disk, back / SQLITE_FILE)] == [0, 0]


@pytest.mark.postgres
def test_an_archive_of_pg_dumps_keeps_every_value(postgres, tmp_path):
    fill(url := postgres.new_database(), tmp_path / "old")
    subprocess.run(["pg_dump", "--format=custom", f"--file={tmp_path}/dump", url], check=True)

    restored = restore(tmp_path / "dump", None, tmp_path / "new", quietly)

    assert ledger_rows(None, tmp_path / "new") == ledger_rows(url, None)
    assert restored.without_disk == 1


def flipped(whole, at):
    return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]


DAMAGE = {
    "empty": lambda whole: b"",
    "half": lambda whole: whole[: len(whole) // 2],
    "last byte cut": lambda whole: whole[:-1],
    "checksum cut": lambda whole: whole[:-4],
    "first bit": lambda whole: flipped(whole, 0),
    "middle bit": lambda whole: flipped(whole, len(whole) // 2),
    "last bit": lambda whole: flipped(whole, len(whole) - 1),
    "twice": lambda whole: whole * 2,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_backup_is_refused_with_nothing_changed(backup, database_url, tmp_path, damage):
    (file := tmp_path / "damaged").write_bytes(DAMAGE[damage](backup.read_bytes()))

    assert_refused(file, database_url, tmp_path, "damaged")


@pytest.mark.parametrize("newer", ["format", "schema"])
def test_a_later_releases_backup_is_refused(backup, database_url, tmp_path, newer):
    files, ledger = members(backup), tmp_path / "ledger"
    if newer == "format":
        files["manifest.json"] = b'{"format": 2, "release": "9.0"}'
    else:
        ledger.write_bytes(files[SQLITE_FILE])
        with closing(sqlite3.connect(ledger, isolation_level=None)) as connection:
            connection.execute("UPDATE alembic_version SET version_num = '99'")
        files[SQLITE_FILE] = ledger.read_bytes()
    (file := tmp_path / "newer").write_bytes(archive(files))

    assert_refused(file, database_url, tmp_path, "later release")


@pytest.mark.parametrize("how", ["up", "through", "absolute", "link", "in a disk"])
def test_no_name_in_an_archive_leaves_the_folder(backup, tmp_path, how):
    added = {
        "up": {"../../../../escaped": b"x"},
        "through": {"workspaces/../../../../../escaped": b"x"},
        "absolute": {f"{tmp_path}/escaped": b"x"},
        "link": {"chain": str(tmp_path), "chain/escaped": b"x"},
        "in a disk": {"workspaces/ws_2.tar": packed({"a": str(tmp_path), "a/escaped": b"x"})},
    }
    (file := tmp_path / "odd").write_bytes(archive(members(backup) | added[how]))

    assert_refused(file, None, tmp_path, "damaged|cannot unpack")


def test_a_ledger_in_use_is_not_overwritten(backup, database_url, tmp_path):
    fill(database_url, tmp_path)
    (tmp_path / "workspaces/ws_1").unlink()
    before = ledger_rows(database_url, tmp_path), tree(tmp_path)

    with pytest.raises(StoreError, match="not empty"):
        restore(backup, database_url, tmp_path, quietly)

    assert (ledger_rows(database_url, tmp_path), tree(tmp_path)) == before


@pytest.mark.postgres
def test_another_programs_database_is_not_empty(backup, postgres, tmp_path):
    with postgres_engine(url := postgres.new_database()).begin() as connection:
        connection.execute(text("CREATE TABLE theirs AS SELECT 1"))

    with pytest.raises(StoreError, match="not empty"):
        restore(backup, url, tmp_path, quietly)


async def test_a_server_must_stop_first_and_if_it_sold_nothing_is_replaced(
    original, backup, database_url, tmp_path
):
    folder = tmp_path / ("another machine" if database_url else "data")
    with Database(database_url, tmp_path / "data") as database:
        async with Replica(database, tmp_path / "data").joined():
            with pytest.raises(StoreError, match="stop it first"):
                restore(backup, database_url, folder, quietly)

    restore(backup, database_url, tmp_path / "data", quietly)

    assert ledger_rows(database_url, tmp_path / "data") == ledger_rows(None, original)
    assert (tmp_path / "data/node").read_text() == (original / "node").read_text()


def killed_in(work, owner, name, call):
    """Does `work` in a process that dies, with no cleaning up, at that call of a function."""
    if pid := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9
        return
    real, calls = getattr(owner, name), iter(range(1, 100))
    setattr(owner, name, lambda *given: os._exit(9) if next(calls) == call else real(*given))
    try:
        work()
    finally:
        os._exit(0)


MOMENTS = {
    "unpacked": (restoring, "_bring_up_to_date", 1),
    "filled": (restoring, "_move_in", 1),
    "half moved in": (Path, "replace", 2),
    "committed": (restoring, "_finish", 1),
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_no_server_opens_an_interrupted_restore_and_it_can_be_run_again(
    original, backup, database_url, tmp_path, moment
):
    killed_in(lambda: restore(backup, database_url, tmp_path, quietly), *MOMENTS[moment])

    with pytest.raises(StoreError, match="restore"), Database(database_url, tmp_path):
        pass
    restore(backup, database_url, tmp_path, quietly)

    with Database(database_url, tmp_path):
        assert ledger_rows(database_url, tmp_path) == ledger_rows(None, original)
    assert (tmp_path / "workspaces/ws_1").read_bytes() == DISK
    assert not list(tmp_path.glob("restore*"))


@pytest.mark.postgres
def test_each_replica_saves_and_restores_its_own_disks(postgres, tmp_path):
    old, new = postgres.new_database(), postgres.new_database()
    fill(old, tmp_path / "a")
    with Database(old, tmp_path / "b") as database:
        Replica(database, tmp_path / "b")

    elsewhere = [back_up(old, tmp_path / n, tmp_path / f"{n}.backup", quietly) for n in "ab"]
    with pytest.raises(StoreError, match="needs a restored ledger"):
        restore(tmp_path / "a.backup", new, tmp_path / "new a", quietly, disks_only=True)
    first = restore(tmp_path / "b.backup", new, tmp_path / "new b", quietly)
    restore(tmp_path / "a.backup", new, tmp_path / "new a", quietly, disks_only=True)

    assert (elsewhere, first.without_disk) == ([0, 1], 1)
    assert ledger_rows(new, None) == ledger_rows(old, None)
    assert tree(tmp_path / "new a").items() >= tree(tmp_path / "a").items()


def test_a_disk_that_is_a_folder_and_the_local_workspace_come_back(tmp_path):
    for folder in (data := tmp_path / "data", data / "workspace"):
        fill(None, folder)
    (disk := data / "workspaces/ws_2").mkdir()
    (disk / "locked").mkdir()
    (disk / "locked/naïve name").write_text("kept")
    (disk / "link").symlink_to("/nowhere")
    (disk / "locked").chmod(0)

    back_up(None, data, tmp_path / "backup", quietly)
    restore(tmp_path / "backup", None, new := tmp_path / "new", quietly)

    (disk / "locked").chmod(0o700)
    locked = new / "workspaces/ws_2/locked"
    assert locked.stat().st_mode & 0o777 == 0
    locked.chmod(0o700)
    assert (locked / "naïve name").read_text() == "kept"
    assert os.readlink(new / "workspaces/ws_2/link") == "/nowhere"
    assert (new / "workspace/workspaces/ws_1").read_bytes() == DISK
    assert ledger_rows(None, new / "workspace") == ledger_rows(None, data / "workspace")


def test_a_disk_that_cannot_be_held_still_is_named_and_all_else_is_saved(tmp_path, monkeypatch):
    fill(None, tmp_path / "data")
    (busy := tmp_path / "data/workspaces/ws_0").write_text("never still")
    real, times = subprocess.Popen, itertools.count()

    def while_writing(*arguments, **options):
        os.utime(busy, (0, next(times)))
        return real(*arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", while_writing)

    with pytest.raises(StoreError, match="ws_0"):
        back_up(None, tmp_path / "data", tmp_path / "backup", quietly)
    assert {*members(tmp_path / "backup")} == {
        "manifest.json",
        SQLITE_FILE,
        "node",
        "workspaces/ws_1",
    }


@pytest.mark.slow
def test_memory_does_not_grow_with_the_data(database_url, tmp_path):
    fill(None, tmp_path / "data")
    os.truncate(tmp_path / "data/workspaces/ws_1", 256 * MIB)
    with Database(None, tmp_path / "data") as database, database.engine.begin() as ledger:
        for number in range(100):
            ledger.execute(insert(results), {"id": str(number), "body": b"x" * MIB})
    back_up(None, tmp_path / "data", tmp_path / "first", quietly)

    tracemalloc.start()
    try:
        restore(tmp_path / "first", database_url, tmp_path / "new", quietly)
        back_up(database_url, tmp_path / "new", tmp_path / "second", quietly)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 64 * MIB
