"""What the operator's commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.settings import Settings, SettingsError, read_settings
from tollbox.cli.console import optional_dollars, printable, read_dollars, say

if TYPE_CHECKING:
    from app.store.db import Database

__all__ = [
    "data_option",
    "existing_database",
    "optional_dollars",
    "port_option",
    "printable",
    "read_dollars",
    "say",
]

port_option = click.option("--port", type=click.IntRange(1, 65535), help="Default: 3000.")
data_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Where the database and workspaces are kept. Default: ./data.",
)


@contextmanager
def existing_database(data_dir: Path | None) -> Iterator[tuple[Settings, "Database"]]:
    from app.store.db import Database
    from app.store.folder import SQLITE_FILE

    settings = read_settings(data_dir=data_dir)
    if not settings.database_url and not (settings.data_dir / SQLITE_FILE).exists():
        raise SettingsError(
            f"there is no ledger in {settings.data_dir}: pass the server's --data-dir, "
            "or set TOLLBOX_DATABASE_URL"
        )
    with Database(settings.database_url, settings.data_dir) as database:
        yield settings, database
