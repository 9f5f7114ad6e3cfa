"""Buys for a command, so that repeating an interrupted one does not pay twice."""

import hashlib
import json
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import click

from tollbox import buyer, credentials, saved
from tollbox.cli.console import printable
from tollbox.client import Client
from tollbox.contract.money import dollars
from tollbox.errors import SpendCapError, TollboxError, UnfinishedError
from tollbox.streams import OnOutput


@contextmanager
def idempotency_key(client: Client, request: object, path: str = "") -> Iterator[str]:
    """Kept on disk until the block has dealt with the answer, for the same command to find."""
    name = json.dumps((client.url + path, client.payer_secret, request)).encode()
    folder = saved.make_folder(saved.folder("unfinished"))
    with (folder / hashlib.sha256(name).hexdigest()).open("a+") as file:
        if not saved.lock(file):  # The same command is running beside us, and is its own purchase.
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


def _forget(file: IO[str]) -> None:
    file.truncate(0)
    with suppress(PermissionError):  # Windows keeps an open file. An empty one holds no key.
        Path(file.name).unlink(missing_ok=True)


@contextmanager
def connected(url: str | None, **options: Any) -> Iterator[Client]:
    """A client that pays as the environment or the config folder says."""
    buyer.log.handlers, buyer.log.propagate = [logging.StreamHandler()], False
    buyer.log.setLevel(logging.INFO)
    with explained():
        credentials.check_spelling()
        with Client(url, **options) as client:
            try:
                yield client
            except SpendCapError as error:
                if error.code != "over_max_price":
                    raise
                price, cap = dollars(error.price), dollars(client.buyer.max_price)
                raise click.ClickException(
                    f"this costs ${price}, above --max-price {cap}"
                ) from None


@contextmanager
def explained() -> Iterator[None]:
    """The client's errors end the command."""
    try:
        yield
    except UnicodeEncodeError:
        raise click.ClickException("a command's words must be valid UTF-8") from None
    except TollboxError as error:
        again = isinstance(error, UnfinishedError)
        advice = "\nRepeat the command: it will not pay twice." if again else ""
        said = "\n".join(map(printable, str(error).split("\n")))
        raise click.ClickException(said + advice) from None


@contextmanager
def bought(
    client: Client, request: dict[str, Any], on_output: OnOutput | None
) -> Iterator[dict[str, Any]]:
    """A run's result. If the block fails, the same command gets that result again."""
    try:
        with idempotency_key(client, request, "/api/execute") as key:
            yield client.execute(request, key, on_output)
    except TollboxError as error:
        if choices := error.message.partition("language must be")[2]:
            raise click.ClickException(f"Pass --language with{printable(choices)}") from None
        raise
