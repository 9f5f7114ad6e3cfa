"""Turns settings into those of a service on the local chain, and adds its faucet."""

import asyncio
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from eth_account import Account
from litestar import Router, post

from app.accounting.origin import LOCAL, LOCAL_FOLDER, check_origin
from app.devnet import anvil
from app.sandbox.toolchain import Progress
from app.settings import LocalSettings, Settings
from app.store.db import Database
from app.web.bodies import Incoming, read_object
from app.web.injection import Given, provide
from tollbox.contract.errors import ForbiddenError, InvalidError
from tollbox.contract.money import UNITS_PER_DOLLAR

FAUCET_AMOUNT = 10 * UNITS_PER_DOLLAR
_FLOAT = 1000 * UNITS_PER_DOLLAR
_OWN_ORIGIN = r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"


def _throwaway_key(file: Path) -> str:
    """Random, never a well-known key: what it signs is valid on the real Base Sepolia too."""
    if not file.exists():
        file.write_text(secrets.token_hex(32))
    return file.read_text()


@contextmanager
def local_chain(settings: Settings, say: Progress) -> Iterator[tuple[Settings, anvil.Anvil]]:
    with Database(settings.database_url, settings.data_dir) as database:
        database.transact(lambda db: check_origin(db, settings.data_dir, LOCAL), writes=False)
    folder = settings.data_dir / LOCAL_FOLDER
    with anvil.running(anvil.install(settings.runtime_dir, say), folder) as chain:
        local = _pointed_at(settings, chain.url)
        if local.relayer_key:
            chain.give_ether(Account.from_key(local.relayer_key).address)
        if chain.balance(refund_wallet := Account.from_key(local.refund_key).address) < _FLOAT:
            chain.mint(refund_wallet, _FLOAT)
        yield local, chain


@contextmanager
def if_local(settings: Settings) -> Iterator[Settings]:
    """For a data folder of `tollbox dev`: its chain, started for the occasion if need be."""
    folder = settings.data_dir / LOCAL_FOLDER
    if settings.rpc_url or not folder.exists():
        yield settings
    elif url := anvil.url_if_running(folder):
        yield _pointed_at(settings, url)
    else:
        with local_chain(settings, print) as (local, _):
            yield local


def _pointed_at(settings: Settings, url: str) -> Settings:
    folder = settings.data_dir / LOCAL_FOLDER
    payee = settings.pay_to or Account.from_key(_throwaway_key(folder / "payee.key")).address
    relayer = None if settings.facilitator_url else _throwaway_key(folder / "relayer.key")
    local = {"host": "127.0.0.1", "network": anvil.NETWORK.name, "rpc_url": url, "pay_to": payee}
    keys = {"relayer_key": relayer, "refund_key": _throwaway_key(folder / "refund.key")}
    metered = {"metered": settings.metered is not False}
    # Browsers resolve every name under "localhost" to this machine.
    local["preview_domain"] = settings.preview_domain or "localhost"
    return msgspec.structs.replace(
        LocalSettings(**msgspec.structs.asdict(settings)), **local, **keys, **metered
    )


@post("/dev/faucet", status_code=200, name="faucet")
async def give(
    request: Incoming, chain: Given[anvil.Anvil], one_at_a_time: Given[asyncio.Lock]
) -> dict[str, str]:
    # With money, any site that the developer visits could run programs on this machine.
    if (origin := request.headers.get("origin")) and not re.fullmatch(_OWN_ORIGIN, origin):
        raise ForbiddenError("foreign_origin", "Only this machine's pages may use the faucet.")
    address = str((await read_object(request) or {}).get("address"))
    if not re.fullmatch("0x[0-9a-fA-F]{40}", address):
        raise InvalidError("invalid_request", "address must be 0x and 40 hex digits.")
    async with one_at_a_time:
        await asyncio.to_thread(chain.mint, address, FAUCET_AMOUNT)
    return {"rpcUrl": chain.url, "asset": anvil.NETWORK.usdc}


def faucet(chain: anvil.Anvil) -> Router:
    given = provide(chain=chain, one_at_a_time=asyncio.Lock())
    return Router("/", route_handlers=[give], dependencies=given)
