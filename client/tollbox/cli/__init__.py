"""The buyer's commands. They parse and print."""

import click

from tollbox import __version__
from tollbox.cli.console import Commands, LazyCommand

BUYERS_COMMANDS = [
    LazyCommand("tollbox.cli.run:run", "Run a program, and save the files that come back."),
    LazyCommand("tollbox.cli.wallet:wallet", "Make a wallet, fund it, and see its balance."),
    LazyCommand("tollbox.cli.wallet:server", "Show or choose the server to buy from."),
    LazyCommand(
        "tollbox.cli.workspaces:workspaces", "Buy and use sandboxes that keep their files."
    ),
    LazyCommand("tollbox.cli.keys:key", "Buy an API key, and look after its credit."),
    LazyCommand("tollbox.cli.mcp:mcp", "Pay for the calls of an MCP host."),
    LazyCommand("tollbox.cli.verify:verify", "Check a receipt."),
]
HELP_OPTIONS = {"help_option_names": ["-h", "--help"]}


@click.group(cls=Commands, commands=BUYERS_COMMANDS, context_settings=HELP_OPTIONS)
@click.version_option(__version__, prog_name="tollbox")
def main() -> None:
    """Runs code in a fresh sandbox, paid per call in USDC through x402."""
