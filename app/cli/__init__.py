"""The operator's commands, beside the buyer's. They parse and print, and leave the rest to the
packages below."""

from typing import Any

import click

from tollbox import __version__
from tollbox.cli import BUYERS_COMMANDS, HELP_OPTIONS
from tollbox.cli.console import Commands, LazyCommand

_COMMANDS = [
    *BUYERS_COMMANDS,
    LazyCommand("app.cli.serving:setup", "Build the sandbox runtime and fetch the local chain."),
    LazyCommand("app.cli.serving:serve", "Run the service, from settings."),
    LazyCommand("app.cli.serving:dev", "Run the service with a local chain and a faucet."),
    LazyCommand("app.cli.serving:workspace", "Serve one workspace on loopback, with no payment."),
    LazyCommand("app.cli.demo:demo", "Start the service, pay for one call, and stop."),
    LazyCommand("app.cli.doctor:doctor", "Check that this machine can serve."),
    LazyCommand("app.cli.accounting:ledger", "Show and audit the ledger, and make refunds."),
    LazyCommand("app.cli.backup:backup", "Write the ledger and the data folder to a file."),
    LazyCommand("app.cli.backup:restore", "Fill an empty server from a backup."),
    LazyCommand("app.cli.agents:agents", "List agents; or issue, credit or revoke a key."),
    LazyCommand("app.cli.feed_items:delete", "Delete a post, a comment or a recorded run."),
]


class _ServerCommands(Commands):
    """Shows the server's failures as one line too, instead of a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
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
            from app.settings import SettingsError
            from app.store.db import reason
            from app.store.locks import StoreError
            from tollbox.contract.errors import ApiError

            if isinstance(error, DBAPIError):
                raise click.ClickException(f"the database failed: {reason(error)}") from None
            explained = (SettingsError, ApiError, StoreError, SandboxError, ChainError)
            if isinstance(error, explained):
                raise click.ClickException(str(error)) from None
            raise


@click.group(cls=_ServerCommands, commands=_COMMANDS, context_settings=HELP_OPTIONS)
@click.version_option(__version__, prog_name="tollbox")
def main() -> None:
    """Runs code in a fresh sandbox, paid per call in USDC through x402.

    Settings come from TOLLBOX_* variables; docs/settings.md lists them.
    """
