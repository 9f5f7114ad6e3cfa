"""Buys for a command, so that repeating an interrupted one does not pay twice."""

import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from app.cli.console import printable
from app.settings import read_settings
from tollbox import credentials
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
        is_new = not file.tell()
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # The same command is running beside us, and is its own purchase.
            is_ours = False
        else:
            is_ours = True
            print(secrets.token_hex(16) if is_new else "", end="", file=file, flush=True)
            file.seek(0)
        try:
            yield file.read() if is_ours else secrets.token_hex(16)
        except TollboxError as error:
            # A refusal of this try says nothing of an earlier one, which may have paid.
            is_over = error.code in ("result_pruned", "refund_due", "unfulfillable", "key_reused")
            if is_ours and not isinstance(error, UnfinishedError) and (is_new or is_over):
                path.unlink(missing_ok=True)
            raise
        if is_ours:
            path.unlink(missing_ok=True)


@contextmanager
def connected(url: str | None, **options: Any) -> Iterator[Client]:
    """A client that pays as the environment says, and whose errors end the command."""
    # This refuses a misspelt name, which would leave the wrong key to pay.
    read_settings({name: v for name, v in os.environ.items() if name not in credentials.VARIABLES})
    try:
        with Client(url, **options) as client:
            yield client
    except TollboxError as error:
        again = isinstance(error, UnfinishedError)
        advice = "\nRepeat the command: it will not pay twice." if again else ""
        raise click.ClickException(printable(str(error)) + advice) from None


@contextmanager
def bought(url: str | None, request: dict[str, Any], max_price: int) -> Iterator[dict[str, Any]]:
    """A run's result. If the block fails, the same command gets that result again."""
    with connected(url, max_price=dollars(max_price)) as client:
        try:
            with idempotency_key(f"{client.url}/api/execute", request) as key:
                yield client.execute(request, key)
        except SpendCapError as error:
            message = f"this costs ${dollars(error.price)}, above --max-price {dollars(max_price)}"
            raise click.ClickException(message) from None
        except TollboxError as error:
            if choices := error.message.partition("language must be")[2]:
                raise click.ClickException(f"Pass --language with{printable(choices)}") from None
            raise
