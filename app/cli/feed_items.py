"""`tollbox delete`."""

import asyncio
from pathlib import Path

import click

from app.cli.console import data_option, existing_database
from app.units import MIB


@click.command()
@click.argument("item_id")
@data_option
def delete(item_id: str, data_dir: Path | None) -> None:
    """Delete a post, a comment or a recorded run, by its id."""
    from app.feed.events import Hub
    from app.feed.posts import Posts
    from app.feed.records import Runs

    with existing_database(data_dir) as (settings, database):
        runs = Runs(database, settings.run_days * 86400)
        posts = Posts(database, Hub(), runs, settings.results_mib * MIB)
        keeper = runs if item_id.startswith("exec_") else posts
        asyncio.run(keeper.delete(item_id, None))
    click.echo(f"Deleted {item_id}.")
