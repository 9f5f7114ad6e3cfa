"""Buys for a command, so that repeating an interrupted one does not pay twice."""

import fcntl
import hashlib
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from app.cli.console import printable
from app.client.answers import SpendCapError, TollboxError, UnfinishedError
from app.client.client import Client
from app.settings import read_settings
from app.units import dollars


@contextmanager
def idempotency_key(url: str, request: object) -> Iterator[str]:
    """Kept on disk until the purchase is over, for the same command to find."""
    settings = read_settings()
    purchase = (url, settings.api_key or settings.wallet_key, request)
    folder = Path(click.get_app_dir("tollbox"), "unfinished")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / hashlib.sha256(json.dumps(purchase).encode()).hexdigest()
    with path.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # The same command is running beside us, and is its own purchase.
            is_ours = False
        else:
            is_ours = True
            print("" if file.tell() else secrets.token_hex(16), end="", file=file, flush=True)
            file.seek(0)
        try:
            yield file.read() if is_ours else secrets.token_hex(16)
        except TollboxError as error:
            if is_ours and error.status and not isinstance(error, UnfinishedError):
                path.unlink(missing_ok=True)
            raise
        if is_ours:
            path.unlink(missing_ok=True)


@contextmanager
def connected(url: str, **options: Any) -> Iterator[Client]:
    """A client that pays as the settings say, and whose errors end the command."""
    settings = read_settings()
    keys: dict[str, Any] = {"api_key": settings.api_key, "wallet_key": settings.wallet_key}
    try:
        with Client(url, **keys, **options) as client:
            yield client
    except TollboxError as error:
        again = isinstance(error, UnfinishedError)
        advice = "\nRepeat the command: it will not pay twice." if again else ""
        raise click.ClickException(printable(str(error)) + advice) from None


def buy(url: str, request: dict[str, Any], max_price: int) -> dict[str, Any]:
    """Buys a run."""
    with connected(url, max_price=dollars(max_price)) as client:
        try:
            with idempotency_key(url, request) as key:
                return client.execute(request, key)
        except SpendCapError as error:
            message = f"this costs ${dollars(error.price)}, above --max-price {dollars(max_price)}"
            raise click.ClickException(message) from None
        except TollboxError as error:
            if choices := error.message.partition("language must be")[2]:
                raise click.ClickException(f"Pass --language with{printable(choices)}") from None
            raise
