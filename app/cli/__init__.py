"""Commands. They parse and print, and leave the rest to the packages below."""

import click

from app import VERSION
from app.cli import accounting, agents, backup, demo, doctor, serving
from app.cli.console import Commands
from tollbox.cli import keys, mcp, verify
from tollbox.cli import run as client


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="tollbox")
def main() -> None:
    """Runs code in a fresh sandbox, paid per call in USDC through x402.

    Settings come from TOLLBOX_* variables; docs/settings.md lists them.
    """


for _command in (
    *(serving.setup, serving.serve, serving.dev, serving.workspace, demo.demo, doctor.doctor),
    *(client.run, keys.key, mcp.mcp, verify.verify),
    *(accounting.ledger, backup.backup, backup.restore, agents.agents, agents.delete),
):
    main.add_command(_command)
