"""`tollbox mcp`: lets a host that cannot sign payments use a Tollbox server."""

import asyncio
from importlib.util import find_spec

import click

from tollbox.cli.console import max_price_option, read_dollars, url_option
from tollbox.cli.purchase import connected
from tollbox.contract.money import dollars


@click.command()
@url_option
@click.option(
    "--budget", default="1", callback=read_dollars, help="Dollars until it restarts. Default: 1."
)
@max_price_option
@click.option(
    "--channel", is_flag=True, help="Pay for what is used, and take the rest back at exit."
)
def mcp(url: str | None, budget: int, max_price: int, channel: bool) -> None:
    """Serve MCP on standard input and output, and pay the server at --url for each call.

    It buys a workspace when the host first wants to keep variables or files.
    """
    if not find_spec("mcp"):
        raise click.ClickException('this needs the MCP SDK: pip install "mcp>=2.4,<3"')
    from tollbox.mcp_bridge import Bridge

    caps = {"budget": dollars(budget), "max_price": dollars(max_price)}
    with connected(url, channel=channel, **caps) as client:
        asyncio.run(Bridge(client, client.method_for_runs).serve())
        if channel:
            client.refund_channel()
