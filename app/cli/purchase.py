"""Buys one run, so that neither a retry nor repeating an interrupted command pays twice."""

import fcntl
import hashlib
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import httpx
from eth_account import Account

from app.cli.console import printable
from app.client.payer import pay, read_challenge
from app.settings import Settings, read_settings
from app.units import dollars

_TRIES = 6


@contextmanager
def _idempotency_key(*purchase: object) -> Iterator[str]:
    """Kept on disk until the purchase is over, for the same command to find."""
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
        yield file.read() if is_ours else secrets.token_hex(16)
        if is_ours:
            path.unlink(missing_ok=True)


def buy(url: str, request: dict[str, Any], max_price: int) -> dict[str, Any]:
    settings = read_settings()
    if not (payer := settings.api_key or settings.wallet_key):
        raise click.ClickException("set TOLLBOX_WALLET_KEY to a private key, or TOLLBOX_API_KEY")
    with httpx.Client(timeout=httpx.Timeout(420, connect=10)) as http:
        try:
            # Asking for the price costs nothing, and lets the cap apply to credit too.
            quote = http.post(url, json=request)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise click.ClickException(f"no answer from {url}: {error}") from None
        if quote.is_success:
            raise click.ClickException(f"{url} asks for no payment: check --url")
        if quote.status_code != 402:
            reason = _reason(quote).replace("400: language must be", "Pass --language with")
            raise click.ClickException(reason)
        _payment(quote, settings, max_price)
        with _idempotency_key(url, payer, request) as key:
            failure = ""
            for attempt in range(_TRIES):
                time.sleep(min(2**attempt - 1, 8))
                headers = {"Idempotency-Key": key} | _payment(quote, settings, max_price)
                try:
                    reply = http.post(url, json=request, headers=headers)
                except httpx.HTTPError as error:
                    failure = f"no answer from {url}: {error}"
                    continue
                if not _may_change(reply):
                    break
                failure = _reason(reply)
            else:
                raise click.ClickException(f"{failure}\nRepeat the command: it will not pay twice.")
    if reply.status_code != 200:
        raise click.ClickException(_reason(reply))
    return dict(reply.json())


def _may_change(reply: httpx.Response) -> bool:
    return reply.status_code == 429 or (reply.is_server_error and "refund_due" not in reply.text)


def _reason(reply: httpx.Response) -> str:
    try:
        return f"{reply.status_code}: {printable(str(reply.json()['message']))}"
    except (ValueError, LookupError, TypeError):
        return f"{reply.status_code}: {reply.reason_phrase}"


def _payment(quote: httpx.Response, settings: Settings, max_price: int) -> dict[str, str]:
    try:
        terms, offer = read_challenge(quote.headers.get("payment-required", ""))
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    if offer.price > max_price:
        raise click.ClickException(
            f"this costs ${dollars(offer.price)}, above --max-price {dollars(max_price)}"
        )
    if settings.api_key:
        return {"Authorization": f"Bearer {settings.api_key}"}
    return pay(Account.from_key(settings.wallet_key), terms, offer)
