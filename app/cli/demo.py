"""`tollbox demo`: one paid call on a local chain, with each step shown."""

import asyncio
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.cli.serving import prepared
from app.settings import Settings, read_settings
from tollbox.cli.console import say
from tollbox.contract.money import dollars

if TYPE_CHECKING:
    from app.devnet.anvil import Anvil

# The others may name a real ledger or facilitator, which play money must not reach.
_SANDBOX_SETTINGS = (
    "backend",
    "docker_runtime",
    "docker_base_image",
    "runtime_dir",
    "packages_file",
)


@click.command()
def demo() -> None:
    """Start the service and a local chain, pay for one call, and stop."""
    import uvloop

    from app.devnet.anvil import free_port
    from app.devnet.service import local_chain
    from app.server.application import open_service
    from app.server.listener import listening
    from app.telemetry import configure_logs

    async def show(settings: Settings, chain: "Anvil") -> None:
        async with listening(settings, open_service(settings, isolation)):
            await asyncio.to_thread(_buy_one_call, settings, chain)

    with tempfile.TemporaryDirectory() as folder:
        given = read_settings()
        kept = {name: getattr(given, name) for name in _SANDBOX_SETTINGS}
        settings = Settings(port=free_port(), data_dir=Path(folder), **kept)
        isolation = prepared(settings)
        configure_logs("warning")
        with local_chain(settings, say) as (settings, chain):
            uvloop.run(show(settings, chain))


def _buy_one_call(settings: Settings, chain: "Anvil") -> None:
    import base64
    import json

    import httpx
    from eth_account import Account

    from app.devnet.service import FAUCET_AMOUNT
    from tollbox.contract.message import PUBLISHED
    from tollbox.contract.runs import ExecuteRequest
    from tollbox.payer import pay, read_challenge

    def show_balances(when: str) -> None:
        agent, payee = (dollars(chain.balance(str(a))) for a in (wallet.address, settings.pay_to))
        click.echo(f"\nBalances {when}: agent ${agent}, payee ${payee}")

    wallet, request = Account.create(), PUBLISHED[ExecuteRequest].examples[0]
    chain.mint(wallet.address, FAUCET_AMOUNT)
    show_balances("before")
    with httpx.Client(
        base_url=f"http://127.0.0.1:{settings.port}", trust_env=False, timeout=120
    ) as http:
        click.echo(f"\n1. POST /api/execute {json.dumps(request)}")
        asked = http.post("/api/execute", json=request)
        terms, offer = read_challenge(asked.headers["payment-required"])
        click.echo(f"   {asked.status_code}: pay ${dollars(offer.price)} in USDC to {terms.payee}")
        click.echo(f"\n2. The same request, with a payment signed by {wallet.address}")
        paid = http.post("/api/execute", json=request, headers=pay(wallet, terms, offer))
    if paid.status_code != 200:
        raise click.ClickException(f"the paid call failed: {paid.text}")
    shown = {name: paid.json()[name] for name in ("output", "success", "executionTime")}
    receipt = json.loads(base64.b64decode(paid.headers["payment-response"]))
    click.echo(f"   {paid.status_code}: {json.dumps(shown)}")
    click.echo(f"   Settled on the local chain in {receipt['transaction']}")
    show_balances("after")
    click.echo("\nTo keep a server like this one running: tollbox dev")
