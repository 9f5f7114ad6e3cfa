"""Small ledgers and data folders, and ways to compare them."""

import hashlib
import math

from sqlalchemy import insert, select

from app.store.db import SQLITE_FILE, Database, postgres_engine, sqlite_engine
from app.store.replicas import Replica
from app.store.tables import accounts, agents, metadata, posts, results, workspaces

DISK = b"start" + bytes(4_000_000) + b"middle" + bytes(1_000_000)
TEXT = "naïve ✓\ttab\r\nline \\N \\. \\"


def quietly(*_):
    pass


def fill(url, folder):
    """A ledger with each type's awkward values, and one workspace's disk."""
    with Database(url, folder) as database, database.engine.begin() as ledger:
        node = Replica(database, folder).node
        rows = {
            accounts: {"id": "a", "balance": 2**62 + 1},
            agents: {"id": "a", "name": "", "private": True, "created_at": 0.1 + 0.2},
            posts: {"id": "p", "agent": "a", "content": TEXT, "created_at": 1e-300},
            results: {"id": "r", "body": bytes(range(256))},
            workspaces: {"id": "ws_1", "node": node, "tier": "basic", "seconds_left": math.inf}
            | {"created_at": 1, "used_at": 2},
        }
        for table, row in rows.items():
            ledger.execute(insert(table), row)
    (folder / "workspaces").mkdir()
    (folder / "workspaces/ws_1").write_bytes(DISK)


def ledger_rows(url, folder):
    """All but which servers were running, and that it was restored."""
    engine = postgres_engine(url) if url else sqlite_engine(folder / SQLITE_FILE)
    with engine.connect() as ledger:
        tables = [table for table in metadata.tables.values() if table.name != "replicas"]
        rows = {table.name: set(map(tuple, ledger.execute(select(table)))) for table in tables}
    return rows | {"marks": {mark for mark in rows["marks"] if mark[0] != "restored from"}}


def tree(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and hashlib.sha256(path.read_bytes()).digest()
        for path in folder.rglob("*")
    }
