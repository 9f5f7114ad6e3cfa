"""Buys for a command, so that repeating an interrupted one does not pay twice."""

import hashlib
import json
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import click

from tollbox import credentials
from tollbox.cli.console import printable
from tollbox.client import Client
from tollbox.contract.money import dollars
from tollbox.errors import SpendCapError, TollboxError, UnfinishedError


@contextmanager
def idempotency_key(url: str, request: object) -> Iterator[str]:
    """Kept on disk until the block has dealt with the answer, for the same command to find."""
    payer = credentials.variable("TOLLBOX_API_KEY") or credentials.variable("TOLLBOX_WALLET_KEY")
    folder = Path(click.get_app_dir("tollbox"), "unfinished")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / hashlib.sha256(json.dumps((url, payer, request)).encode()).hexdigest()
    with path.open("a+") as file:
        if not _lock(file):  # The same command is running beside us, and is its own purchase.
            yield secrets.token_hex(16)
            return
        file.seek(0)
        if is_new := not (key := file.read()):
            print(key := secrets.token_hex(16), end="", file=file, flush=True)
        try:
            yield key
        except TollboxError as error:
            # A refusal of this try says nothing of an earlier one, which may have paid.
            is_over = error.code in ("result_pruned", "refund_due", "unfulfillable", "key_reused")
            if not isinstance(error, UnfinishedError) and (is_new or is_over):
                _forget(file)
            raise
        _forget(file)


def _lock(file: IO[str]) -> bool:
    """Until the file is closed, or this process dies. False if another has the lock."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _forget(file: IO[str]) -> None:
    file.truncate(0)
    with suppress(PermissionError):  # Windows keeps an open file. An empty one holds no key.
        Path(file.name).unlink(missing_ok=True)


@contextmanager
def connected(url: str | None, **options: Any) -> Iterator[Client]:
    """A client that pays as the environment says, and whose errors end the command."""
    try:
        credentials.check_spelling()
        with Client(url, **options) as client:
            yield client
    except TollboxError as error:
        again = isinstance(error, UnfinishedError)
        advice = "\nRepeat the command: it will not pay twice." if again else ""
        raise click.ClickException(printable(str(error)) + advice) from None


@contextmanager
def bought(client: Client, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A run's result. If the block fails, the same command gets that result again."""
    try:
        with idempotency_key(f"{client.url}/api/execute", request) as key:
            yield client.execute(request, key)
    except SpendCapError as error:
        price, cap = dollars(error.price), dollars(client.buyer.max_price)
        raise click.ClickException(f"this costs ${price}, above --max-price {cap}") from None
    except TollboxError as error:
        if choices := error.message.partition("language must be")[2]:
            raise click.ClickException(f"Pass --language with{printable(choices)}") from None
        raise
