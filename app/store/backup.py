"""A consistent copy of the database, taken while the service runs."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from app.store.db import Database
from app.store.locks import StoreError


def back_up(database: Database, target: Path) -> None:
    """Writes an SQLite file, or an archive for pg_restore. Never overwrites."""
    try:
        target.touch(0o600, exist_ok=False)
    except OSError as error:
        raise StoreError(f"cannot create {target}: {error.strerror}") from None
    try:
        if database.file is None:
            _dump(database, target)
        else:
            with closing(sqlite3.connect(database.file)) as source:
                source.execute("VACUUM INTO ?", (str(target),))
        with target.open("rb") as written:
            os.fsync(written.fileno())
    except BaseException as error:
        target.unlink()
        if isinstance(error, sqlite3.Error | OSError):
            raise StoreError(f"cannot write {target}: {error}") from None
        raise


def _dump(database: Database, target: Path) -> None:
    if not shutil.which("pg_dump"):
        raise StoreError("pg_dump is missing: install postgresql-client, at the server's version")
    url = database.engine.url
    # On the command line, the password would show in the process list.
    address = url._replace(drivername="postgresql", password=None).render_as_string()
    password = {"PGPASSWORD": url.password} if url.password else {}
    command = [
        "pg_dump",
        "--format=custom",
        "--no-owner",
        f"--file={target}",
        f"--dbname={address}",
    ]
    done = subprocess.run(command, env=os.environ | password, capture_output=True, check=False)
    if done.returncode:
        raise StoreError(f"pg_dump failed: {done.stderr.decode(errors='replace').strip()}")
