"""What commands share: options, and failures as one line instead of a traceback."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.settings import Settings, SettingsError, read_settings
from tollbox.contract.errors import ApiError
from tollbox.contract.money import atomic

if TYPE_CHECKING:
    from app.store.db import Database

port_option = click.option("--port", type=click.IntRange(1, 65535), help="Default: 3000.")
url_option = click.option("--url", help="Default: TOLLBOX_URL, or http://localhost:3000.")
data_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Where the database and workspaces are kept. Default: ./data.",
)


def say(text: str) -> None:
    click.echo(text, err=True)


def read_dollars(_context: object, _option: object, text: str) -> int:
    try:
        return atomic(text)
    except ValueError as error:
        raise click.BadParameter(f"must be {error}") from None


def optional_dollars(context: object, option: object, text: str | None) -> int | None:
    return None if text is None else read_dollars(context, option, text)


def printable(text: str) -> str:
    """A stranger's text, without the control characters that would steer a terminal."""
    return "".join(each if each.isprintable() else "?" for each in text)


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


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # Only UTF-8 holds all that programs print.
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("app."):
                raise
            raise click.ClickException(f"this needs {error.name}, which was removed") from None
        except Exception as error:
            from sqlalchemy.exc import DBAPIError

            from app.chain.rpc import ChainError
            from app.sandbox.program import SandboxError
            from app.store.db import reason
            from app.store.locks import StoreError

            if isinstance(error, DBAPIError):
                raise click.ClickException(f"the database failed: {reason(error)}") from None
            explained = (SettingsError, ApiError, StoreError, SandboxError, ChainError, OSError)
            if isinstance(error, explained):
                raise click.ClickException(str(error)) from None
            raise
