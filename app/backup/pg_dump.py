"""Reads what releases up to 0.2.0 wrote as a backup of PostgreSQL: an archive of pg_dump's."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from app.backup import sqlite
from app.backup.progress import Progress
from app.store.locks import StoreError

MAGIC = b"PGDMP"
_COPY = re.compile(rb"COPY \S+\.(\w+) \((.*)\) FROM stdin;\n")
_END = b"\\.\n"
_ESCAPES = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_READERS: dict[str, Callable[[bytes], object]] = {
    "BIGINT": int,
    "INTEGER": int,
    "DOUBLE": float,
    "BOOLEAN": lambda text: text == b"t",
    "BLOB": lambda text: bytes.fromhex(text.removeprefix(b"\\x").decode()),
    "TEXT": bytes.decode,
}


def convert(source: Path, target: Path, progress: Progress) -> None:
    """Writes its ledger as an SQLite file, with no PostgreSQL server. Raises StoreError."""
    with _script(source, f"--table={sqlite.VERSION_TABLE}") as script:
        versions = [line.decode().strip() for _ in _tables(script) for line in _lines(script)]
    if len(versions) != 1:
        raise StoreError(f"{source} holds no ledger")
    with sqlite.new_ledger(target, versions[0]) as ledger, _script(source) as script:
        kinds, done = sqlite.columns(ledger), 0

        def rows(readers: list[Callable[[bytes], object]]) -> Iterator[list[object]]:
            nonlocal done
            for line in _lines(script):
                progress(sqlite.READING, done := done + len(line), 0)
                fields = zip(readers, line[:-1].split(b"\t"), strict=True)
                yield [None if text == b"\\N" else read(_unescaped(text)) for read, text in fields]

        for table, names in _tables(script):
            if table in kinds:
                sqlite.insert(
                    ledger, table, names, rows([_READERS[kinds[table][n]] for n in names])
                )


def _unescaped(text: bytes) -> bytes:
    return re.sub(rb"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), text)


def _tables(script: IO[bytes]) -> Iterator[tuple[str, list[str]]]:
    for line in script:
        if found := _COPY.fullmatch(line):
            yield found[1].decode(), found[2].decode().replace('"', "").split(", ")


def _lines(script: IO[bytes]) -> Iterator[bytes]:
    while (line := script.readline()) != _END:
        if not line.endswith(b"\n"):
            raise ValueError("it is cut short")
        yield line


@contextmanager
def _script(source: Path, *options: str) -> Iterator[IO[bytes]]:
    if not shutil.which("pg_restore"):
        raise StoreError(f"{source} is an archive of pg_dump's: install postgresql-client")
    command = ["pg_restore", "--data-only", "--file=-", *options, str(source.resolve())]
    with tempfile.TemporaryFile() as errors:
        try:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
                assert process.stdout is not None
                yield process.stdout
            if not process.returncode:
                return
        except (ValueError, KeyError):  # Their words may quote a row.
            pass
        errors.seek(0)
        why = errors.readline().decode(errors="replace").strip() or "a row is malformed"
        raise StoreError(f"{source} is damaged, or is not for this pg_restore: {why}")
