"""`tollbox doctor`: checks each part by using it, and names each fix."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import click

from app.cli.console import data_option
from app.settings import Settings, SettingsError, read_settings
from app.units import dollars

Check = Callable[[Settings], Awaitable[str]]


async def _sandbox(settings: Settings) -> str:
    from app.health import checks
    from app.server import wiring

    isolation = wiring.isolation(settings, for_strangers=False)
    async with wiring.engine(settings, isolation) as engine:
        versions = await checks.versions(engine.pool)
        await checks.check_isolation(engine.pool)
    found = ", ".join(f"{name} {version}" for name, version in versions.items())
    note = "; `serve` needs root" if isolation.backend == "native" and os.geteuid() else ""
    return f"{isolation.backend} backend, because {isolation.reason}{note}. Ran {found}"


def _of_features() -> dict[str, Check]:
    from app.server import wiring
    from app.server.features import optional_features

    def check(feature: Any) -> Check:
        return lambda settings: feature.doctor(
            settings, wiring.isolation(settings, for_strangers=False)
        )

    features = optional_features().items()
    return {name: check(each) for name, each in features if hasattr(each, "doctor")}


async def _database(settings: Settings) -> str:
    from app.health import checks
    from app.server import wiring
    from app.store.db import Database
    from app.store.locks import StoreError

    with Database(settings.database_url, settings.data_dir) as database:
        if fault := await checks.database_fault(database):
            raise StoreError(fault)
        await wiring.check_network(settings, database)
        return f"{database.file or 'PostgreSQL'} takes writes"


async def _chain(settings: Settings) -> str:
    from app.server import wiring

    payee = wiring.terms(settings).payee
    async with wiring.chain(settings) as chain:
        return f"{settings.network}, where {payee} holds ${dollars(await chain.balance(payee))}"


async def _settlement(settings: Settings) -> str:
    from app.server import wiring
    from app.store.db import Database

    with Database(settings.database_url, settings.data_dir) as database:
        async with wiring.chain(settings) as chain:
            if fault := await wiring.settler(settings, chain, database).check():
                raise SettingsError(fault)
    return "the relayer has gas" if settings.relayer_key else "the facilitator settles this network"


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
            except (SettingsError, SandboxError, StoreError, ChainError, OSError) as error:
                click.echo(f"FAIL  {name}: {error}")
                failures += 1
    _show_capacity(settings)
    if failures:
        raise SystemExit(1)


def _show_capacity(settings: Settings) -> None:
    from app.sandbox.capacity import slots
    from app.sandbox.tiers import TIERS
    from app.server import wiring

    capacity = wiring.capacity(settings)
    click.echo("\nIf every call runs to its time limit, each tier alone:")
    row = "{:<10}{:>8}{:>9}{:>11}{:>14}{:>14}".format
    click.echo(row("tier", "price", "at once", "per payer", "calls an hour", "earns an hour"))
    for name, tier in TIERS.items():
        at_once, price = capacity.total // slots(tier), settings.prices[name]
        hourly = at_once * 3600 // tier.seconds
        earned = f"${dollars(hourly * price)}"
        click.echo(row(name, f"${dollars(price)}", at_once, capacity.at_once(tier), hourly, earned))
