"""`tollbox ledger`."""

import asyncio
import functools
import re
import sys
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from app.cli.console import data_option, existing_database, say
from tollbox.contract.money import dollars

if TYPE_CHECKING:
    from app.chain.reader import Chain
    from app.store.db import Database

T = TypeVar("T")
_MOST_LISTED = 20
_DAY = click.DateTime(["%Y-%m-%d"])
_first_option = click.option("--from", "first", type=_DAY, help="The first day to count, in UTC.")
_last_option = click.option("--to", "last", type=_DAY, help="The last day to count, in UTC.")


def _folder(context: click.Context, own: Path | None) -> Path | None:
    """--data-dir may stand before the subcommand or after it."""
    return own or context.obj


def _days(
    context: click.Context, first: datetime | None, last: datetime | None
) -> tuple[datetime | None, datetime | None]:
    """So may --from and --to."""
    before = context.parent.params if context.parent else {}
    first, last = first or before.get("first"), last or before.get("last")
    if first and last and first > last:
        raise click.UsageError("--from is after --to")
    return first, last


@click.group(invoke_without_command=True)
@data_option
@_first_option
@_last_option
@click.pass_context
def ledger(
    context: click.Context, data_dir: Path | None, first: datetime | None, last: datetime | None
) -> None:
    """Show revenue, runs by language and tier, and the payments that need attention."""
    from app.accounting import totals
    from app.payments.credit.accounts import unspent_credit

    context.obj = data_dir
    if context.invoked_subcommand:
        if (first or last) and context.invoked_subcommand != "export":
            raise click.UsageError(f"{context.invoked_subcommand} takes no --from or --to")
        return
    days = totals.between(*_days(context, first, last))
    with existing_database(data_dir) as (_, database), database.engine.connect() as connection:
        for name, which in totals.TOTALS.items():
            count, amount = totals.total(connection, which & days)
            click.echo(f"{name:<18}{'$' + dollars(amount):>12}{count:>9} payments")
        click.echo(f"{'unspent credit':<18}{'$' + dollars(unspent_credit(connection)):>12}")
        for language, tier, runs, ms, amount in totals.usage(connection, days):
            earned, seconds = "$" + dollars(int(amount)), (ms or 0) / 1000
            click.echo(f"{language + ' ' + tier:<22}{earned:>8}{runs:>9} runs{seconds:>12.3f} s")
        for name, which in totals.ATTENTION.items():
            for claim in totals.listed(connection, which & days, _MOST_LISTED):
                note = " (being sent)" if totals.is_being_refunded(connection, claim.id) else ""
                click.echo(f"{name}: {claim.id}, ${dollars(claim.amount)} from {claim.payer}{note}")


@ledger.command()
@data_option
@_first_option
@_last_option
@click.pass_context
def export(
    context: click.Context, data_dir: Path | None, first: datetime | None, last: datetime | None
) -> None:
    """Print every claim as CSV."""
    from app.accounting import totals

    days = totals.between(*_days(context, first, last))
    with existing_database(_folder(context, data_dir)) as (_, database):
        database.transact(lambda db: totals.export(db, sys.stdout, days), writes=False)


def _with_chain(
    context: click.Context,
    data_dir: Path | None,
    act: "Callable[[Database, Chain, str], Awaitable[T]]",
) -> T:
    """`act` is given the ledger, the node and the payee."""
    from app.devnet.service import if_local
    from app.server import wiring

    async def run() -> T:
        async with wiring.chain(settings, beside_server=True) as chain:
            return await act(database, chain, wiring.terms(settings).payee)

    with (
        existing_database(_folder(context, data_dir)) as (given, database),
        if_local(given) as settings,
    ):
        return asyncio.run(run())


@ledger.command()
@data_option
@click.pass_context
def audit(context: click.Context, data_dir: Path | None) -> None:
    """Compare the ledger with the chain. Exits with 1 on any finding that is not closed."""
    from app.accounting.audit import audit as compare

    findings = _with_chain(context, data_dir, functools.partial(compare, say=say))
    lines = (f"{each.text} [{each.id}]" for each in findings)
    click.echo("\n".join(lines) or "The ledger and the chain agree.")
    if findings:
        say("When you have settled one, give its [id] to `tollbox ledger close`.")
    context.exit(bool(findings))


@ledger.command()
@click.argument("findings", nargs=-1, required=True)
@data_option
@click.pass_context
def close(context: click.Context, findings: tuple[str, ...], data_dir: Path | None) -> None:
    """Close FINDINGS of the audit, or unexplained payments, that leave nothing owed."""
    from app.accounting import audit, corrections

    async def close_all(database: "Database", chain: "Chain", payee: str) -> None:
        found = {each.id: each for each in await audit.audit(database, chain, payee, say)}
        names = [name.strip("[] ").lower() for name in findings]
        if unknown := [name for name in names if name not in found]:
            raise click.ClickException(f"the audit has no finding {unknown[0]}")
        for name in names:
            if not database.transact(functools.partial(corrections.keep, name=name)):
                database.transact(functools.partial(audit.close, finding=found[name]))
            click.echo(f"Closed: {found[name].text}")

    _with_chain(context, data_dir, close_all)


@ledger.command()
@click.argument("claims", nargs=-1, required=True)
@data_option
@click.pass_context
def refund(context: click.Context, claims: tuple[str, ...], data_dir: Path | None) -> None:
    """Refund CLAIMS, each named by its id, its run's id or its transaction."""
    from app.accounting import corrections

    with existing_database(_folder(context, data_dir)) as (_, database):
        for claim in database.transact(lambda db: [corrections.refund(db, it) for it in claims]):
            fate = "is due to" if claim.state == "refund_due" else "has gone back to"
            click.echo(f"{claim.id}: ${dollars(claim.amount)} {fate} {claim.payer}.")


@ledger.command()
@click.argument("claim")
@click.argument("transaction")
@data_option
@click.pass_context
def refunded(context: click.Context, claim: str, transaction: str, data_dir: Path | None) -> None:
    """Note that you have refunded CLAIM from your wallet, in TRANSACTION, if the chain agrees."""
    from app.accounting.corrections import note_refunded

    if not re.fullmatch("0x[0-9a-fA-F]{64}", transaction):
        raise click.BadParameter("TRANSACTION must be 0x and 64 hex digits")
    _with_chain(
        context, data_dir, lambda db, chain, _: note_refunded(db, chain, claim, transaction)
    )
    click.echo(f"{claim} is refunded.")
