"""`tollbox ledger` and `tollbox backup`."""

import asyncio
import sys
from datetime import datetime
from pathlib import Path

import click

from app.cli.console import data_option, existing_database, say
from app.units import dollars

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
    context: click.Context,
    data_dir: Path | None,
    first: datetime | None = None,
    last: datetime | None = None,
) -> None:
    """Show revenue, runs by language and tier, and what is owed, unknown or due a refund."""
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
    context: click.Context,
    data_dir: Path | None,
    first: datetime | None = None,
    last: datetime | None = None,
) -> None:
    """Print every claim as CSV."""
    from app.accounting import totals

    days = totals.between(*_days(context, first, last))
    with existing_database(_folder(context, data_dir)) as (_, database):
        database.transact(lambda db: totals.export(db, sys.stdout, days), writes=False)


@ledger.command()
@data_option
@click.pass_context
def audit(context: click.Context, data_dir: Path | None) -> None:
    """Compare the ledger with the chain. Exits with 1 on any difference."""
    from app.accounting.audit import audit as find_differences
    from app.devnet.service import if_local
    from app.server import wiring

    async def compare() -> list[str]:
        async with wiring.chain(settings, beside_server=True) as chain:
            return await find_differences(database, chain, wiring.terms(settings).payee, say)

    with (
        existing_database(_folder(context, data_dir)) as (given, database),
        if_local(given) as settings,
    ):
        differences = asyncio.run(compare())
    click.echo("\n".join(differences) or "The ledger and the chain agree.")
    context.exit(bool(differences))


@ledger.command()
@click.argument("claim")
@click.argument("transaction")
@data_option
@click.pass_context
def refunded(context: click.Context, claim: str, transaction: str, data_dir: Path | None) -> None:
    """Note that you have refunded CLAIM from your wallet, in TRANSACTION."""
    import re

    from app.accounting import totals

    if not re.fullmatch("0x[0-9a-fA-F]{64}", transaction):
        raise click.BadParameter("TRANSACTION must be 0x and 64 hex digits")
    with existing_database(_folder(context, data_dir)) as (_, database):
        if not database.transact(lambda db: totals.mark_refunded(db, claim, transaction)):
            why = database.transact(lambda db: totals.why_not_refunded(db, claim))
            raise click.ClickException(why)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--disks",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also copy workspaces' disks, to this new folder.",
)
@data_option
def backup(file: Path, data_dir: Path | None, disks: Path | None = None) -> None:
    """Write a consistent copy of the database to FILE, while the service runs."""
    from app.store.backup import back_up, back_up_disks

    with existing_database(data_dir) as (settings, database):
        back_up(database, file)
    click.echo(f"Wrote {file}.")
    if disks:
        count = back_up_disks(settings.data_dir, disks)
        click.echo(f"Wrote {disks}. Disks in it: {count}.")
