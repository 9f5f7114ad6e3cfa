"""`tollbox backup` and `tollbox restore`."""

import asyncio
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from app.backup.progress import Progress
from app.cli.console import data_option, say
from app.settings import Settings, SettingsError, read_settings
from app.units import MIB, iso

_TERMINAL_SECONDS, _LOG_SECONDS = 0.1, 5


@contextmanager
def _progress() -> Iterator[Progress]:
    """One line that is drawn again on a terminal; elsewhere, a new one every few seconds."""
    is_terminal, due = sys.stderr.isatty(), 0.0

    def show(doing: str, done: int, total: int) -> None:
        nonlocal due
        if (now := time.monotonic()) < due:
            return
        due = now + (_TERMINAL_SECONDS if is_terminal else _LOG_SECONDS)
        of = f" of {max(done, total) / MIB:,.1f}" if total else ""
        line = f"{doing}: {done / MIB:,.1f}{of} MiB" if done else doing
        click.echo(f"\r{line}\x1b[K" if is_terminal else line, nl=not is_terminal, err=True)

    # As at Ctrl-C, so that half a copy of the secrets is not left behind.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        show("Starting", 0, 0)
        yield show
    finally:
        signal.signal(signal.SIGTERM, earlier)
        if is_terminal:
            click.echo("\r\x1b[K", nl=False, err=True)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--disks",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also put a copy of each workspace's disk in this new folder.",
)
@data_option
def backup(file: Path, data_dir: Path | None, disks: Path | None) -> None:
    """Write the ledger, the workspaces' disks and the rest of the data folder to FILE."""
    from app.backup.create import back_up, copy_disks

    settings = read_settings(data_dir=data_dir)
    if data_dir and not data_dir.exists():
        raise click.ClickException(f"there is no ledger in {data_dir}: no such folder")
    if disks and disks.exists():
        raise click.ClickException(f"cannot create {disks}: File exists")
    with _progress() as progress:
        elsewhere = back_up(settings.database_url, settings.data_dir, file, progress)
        count = disks and copy_disks(settings.data_dir, disks, progress)
    click.echo(f"Wrote {file}.")
    if disks:
        click.echo(f"Wrote {disks}. Disks in it: {count}.")
    if elsewhere:
        say(
            f"Workspaces whose disks are not in {settings.data_dir}: {elsewhere}. "
            "Back up each replica on its own machine."
        )


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--disks",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="For an earlier release's backup: its --disks folder, or a copy of its data folder.",
)
@click.option(
    "--disks-only",
    is_flag=True,
    help="For a further replica: fill the data folder, and leave PostgreSQL as it is.",
)
@data_option
def restore(file: Path, data_dir: Path | None, disks: Path | None, disks_only: bool) -> None:
    """Fill an empty database, SQLite or PostgreSQL, and a data folder from the backup FILE."""
    from app.backup.restore import restore as restore_from

    settings = read_settings(data_dir=data_dir)
    url, folder = settings.database_url, settings.data_dir
    with _progress() as progress:
        restored = restore_from(
            file, url, folder, progress, disks_from=disks, disks_only=disks_only
        )
    taken = f", taken at {iso(at)}," if (at := restored.manifest.taken_at) else ""
    into = f"PostgreSQL and {folder}" if url and not disks_only else folder
    click.echo(f"Restored {file}{taken} into {into}. Disks: {restored.disks}.")
    if restored.without_disk:
        say(
            f"Workspaces whose disks are not in this backup: {restored.without_disk}. A replica's "
            "are in its own backup (--disks-only), and an earlier release's in a folder (--disks)."
        )
    if not disks_only:
        _reconcile(settings)


def _reconcile(given: Settings) -> None:
    from app.chain.rpc import ChainError
    from app.devnet.service import if_local
    from app.server import wiring
    from app.store.db import Database

    async def compare() -> None:
        async with wiring.chain(settings, beside_server=True) as chain:
            await wiring.match_chain(settings, database, chain, say)

    try:
        with if_local(given) as settings, Database(given.database_url, given.data_dir) as database:
            asyncio.run(compare())
    except (SettingsError, ChainError) as error:
        say(f"It is not yet reconciled with the chain: {error}")
        say("The server does that when it starts, before it sells or sends anything.")
    else:
        click.echo("Reconciled with the chain.")
