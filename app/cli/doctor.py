"""`tollbox doctor`: checks each part by using it, and names each fix."""

import os
import resource
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from app.cli.console import data_option
from app.settings import Settings, SettingsError, read_settings
from app.units import MIB
from tollbox.contract.money import dollars

Check = Callable[[Settings], Awaitable[str]]
_LEAST_DESCRIPTORS = 1024


async def _sandbox(settings: Settings) -> str:
    from app.health import checks
    from app.server import wiring

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < most < _LEAST_DESCRIPTORS:
        _fail_on(f"file descriptors would run out: the limit is {most} (ulimit -Hn)")
    isolation = wiring.isolation(settings, for_strangers=False)
    async with wiring.engine(settings, isolation) as engine:
        versions = await checks.versions(engine.pool)
        await checks.check_isolation(engine.pool)
    found = ", ".join(f"{name} {version}" for name, version in versions.items())
    note = "; `serve` needs root" if isolation.backend == "native" and os.geteuid() else ""
    return f"{isolation.backend} backend, because {isolation.reason}{note}. Ran {found}"


def _of_features() -> dict[str, Check]:
    from app.server import wiring
    from app.server.features import DOCTORS

    def check(doctor: Any) -> Check:
        return lambda settings: doctor(settings, wiring.isolation(settings, for_strangers=False))

    return {name: check(doctor) for name, doctor in DOCTORS.items()}


async def _database(settings: Settings) -> str:
    from app.accounting.origin import check_origin
    from app.health import checks
    from app.server import wiring
    from app.store.db import Database
    from app.store.results import Results

    with Database(settings.database_url, settings.data_dir) as database:
        results = Results(database, 0, wiring.result_budget(settings))
        await results.count()
        _fail_on(results.fault() or await checks.database_fault(database))
        await database.read(lambda db: check_origin(db, settings.data_dir, wiring.origin(settings)))
    taken = f"buyers take {results.total // MIB} of their {results.budget // MIB} MiB"
    return f"{database.file or 'PostgreSQL'} takes writes, and {taken}"


async def _chain(settings: Settings) -> str:
    from app.server import wiring
    from tollbox.contract.x402.usdc import TRANSFER, address_topic

    payee = wiring.terms(settings).payee
    async with wiring.chain(settings) as chain:
        last = await chain.height()
        _fail_on(chain.fault())
        first = max(0, last - 1999)
        _, after = await chain.some_logs([TRANSFER, None, address_topic(payee)], first, last)
        held = f"{payee} holds ${dollars(await chain.balance(payee))}"
    return f"{settings.network}, where {held}; the node scans {after - first} blocks at once"


async def _settlement(settings: Settings) -> str:
    from app.payments.settlers.facilitator import Facilitator
    from app.server import wiring
    from app.store.db import Database

    with Database(settings.database_url, settings.data_dir) as database:
        async with wiring.chain(settings) as chain:
            settler = wiring.settler(settings, chain, database)
            _fail_on(await settler.check())
            if isinstance(settler, Facilitator):
                _fail_on(await settler.check_account())
    works = (
        "the relayer has gas" if settings.relayer_key else "the facilitator settles this network"
    )
    return f"{works}; refunds go {await _refunds(settings)}"


async def _refunds(settings: Settings) -> str:
    from app.server import wiring

    if not settings.refund_key:
        return "by hand, as TOLLBOX_REFUND_KEY is not set"
    address = str(wiring.refund_address(settings))
    async with wiring.chain(settings) as chain:
        if not (held := await chain.balance(address)):
            _fail_on(f"the refund wallet is empty: send USDC to {address}")
    return f"from {address}, which holds ${dollars(held)}"


def _unhealthy_server(settings: Settings) -> str | None:
    """What a server that runs on this data folder says is wrong: some causes show only there."""
    import httpx

    from app.store.locks import StoreError, lock_file_or_fail

    lock = settings.data_dir / "server.lock"
    with suppress(StoreError), lock_file_or_fail(lock, "") if lock.exists() else nullcontext():
        return None
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    url = httpx.URL(scheme="http", host=host, port=settings.port, path="/health.json")
    with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
        report = httpx.get(url, trust_env=False).json()
        parts = report["resources"] | report["checks"] | report["features"]
        failing = ", ".join(name for name, said in parts.items() if said == report["reason"])
        return f"{failing or report['reason']}: see `unhealthy` in its log"
    return None


def _fail_on(fault: str | None) -> None:
    if fault:
        raise SettingsError(fault)


async def _address(settings: Settings) -> str:
    if settings.public_url is None and settings.host != "127.0.0.1":
        raise SettingsError("set TOLLBOX_PUBLIC_URL, or the 402 will name localhost")
    return settings.url


def _checks() -> dict[str, Check]:
    return {
        "sandbox": _sandbox,
        "database": _database,
        **_of_features(),
        "chain": _chain,
        "settlement": _settlement,
        "public URL": _address,
    }


@click.command()
@data_option
def doctor(data_dir: Path | None) -> None:
    """Check isolation, runtime, database, chain and settlement, and show what fits here."""
    import uvloop
    from sqlalchemy.exc import DBAPIError

    from app.chain.rpc import ChainError
    from app.devnet.service import if_local
    from app.sandbox.program import SandboxError
    from app.store.locks import StoreError
    from app.telemetry import configure_logs

    configure_logs("warning")
    failures = 0
    with if_local(read_settings(data_dir=data_dir)) as settings:
        for name, check in _checks().items():
            try:
                click.echo(f"ok    {name}: {uvloop.run(check(settings))}")  # type: ignore[arg-type]
            except (
                SettingsError,
                SandboxError,
                StoreError,
                ChainError,
                OSError,
                DBAPIError,
            ) as error:
                click.echo(f"FAIL  {name}: {getattr(error, 'orig', error)}")
                failures += 1
    if reason := _unhealthy_server(settings):
        click.echo(f"FAIL  running server: {reason}")
        failures += 1
    _show_capacity(settings)
    if failures:
        raise SystemExit(1)


def _show_capacity(settings: Settings) -> None:
    from app.server import wiring

    capacity = wiring.capacity(settings)
    click.echo("\nIf every call runs to its time limit, each tier alone:")
    row = "{:<10}{:>8}{:>9}{:>11}{:>14}{:>14}".format
    click.echo(row("tier", "price", "at once", "per payer", "calls an hour", "earns an hour"))
    for name, tier in capacity.tiers.items():
        at_once, price = capacity.total // capacity.slots(tier), settings.prices[name]
        hourly = at_once * 3600 // tier.seconds
        earned = f"${dollars(hourly * price)}"
        click.echo(row(name, f"${dollars(price)}", at_once, capacity.at_once(tier), hourly, earned))
