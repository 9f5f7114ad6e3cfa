"""Every kind of backup that a release made restores whole, into either database."""

import filecmp
import shutil

import pytest

from app.backup.create import back_up
from app.backup.restore import restore
from app.store.db import Database
from app.store.locks import StoreError
from tests.backup.folders import ledger_rows, quietly


def migrated_rows(copy):
    with Database(copy.database_url, copy.data):
        return ledger_rows(copy.database_url, copy.data)


def assert_same_files(original, restored):
    [disk] = [each for each in original.glob("workspaces/*") if not each.suffix]
    assert filecmp.cmp(disk, restored / "workspaces" / disk.name, shallow=False)
    assert (restored / "node").read_text() == (original / "node").read_text()


def test_its_backup_restores_with_its_disks(unpack, database_url, tmp_path):
    copy = unpack(from_backup=True)
    disks = copy.folder / ("disks" if copy.number > 1 else "data")

    restore(copy.folder / "backup", database_url, tmp_path, quietly, disks_from=disks)

    assert ledger_rows(database_url, tmp_path) == migrated_rows(copy)
    assert_same_files(disks, tmp_path)


def test_todays_backup_of_its_database_migrates_nothing_and_restores(
    unpack, database_url, tmp_path
):
    copy = unpack()
    before = copy.rows("claims"), sorted(copy.data.rglob("*"))

    back_up(copy.database_url, copy.data, tmp_path / "backup", quietly)
    restore(tmp_path / "backup", database_url, tmp_path / "new", quietly)

    assert (copy.rows("claims"), sorted(copy.data.rglob("*"))) == before
    assert ledger_rows(database_url, tmp_path / "new") == migrated_rows(copy)
    assert_same_files(copy.data, tmp_path / "new")
    for name in ("state.json", "payee.key", "relayer.key"):
        assert filecmp.cmp(copy.data / "chain" / name, tmp_path / "new/chain" / name, shallow=False)


def test_a_copied_data_folder_restores_with_the_log_that_a_crash_left(unpack, tmp_path):
    copy = unpack()
    copied = shutil.copytree(
        copy.data, tmp_path / "copied", ignore=shutil.ignore_patterns("*-shm", "ws_*", "*.reserve")
    )

    if copy.database_url:
        with pytest.raises(StoreError, match="--disks"):
            restore(copied, None, tmp_path / "new", quietly)
    else:
        restore(copied, None, tmp_path / "new", quietly)
        assert ledger_rows(None, tmp_path / "new") == migrated_rows(copy)


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.99])
def test_its_backup_is_refused_if_it_is_cut(unpack, tmp_path, kept):
    whole = (unpack().folder / "backup").read_bytes()
    (cut := tmp_path / "cut").write_bytes(whole[: int(len(whole) * kept)])

    with pytest.raises(StoreError, match="damaged"):
        restore(cut, None, tmp_path / "new", quietly)

    assert list(tmp_path.iterdir()) == [cut]
