"""The commands that build the runtime and start a server."""

import asyncio
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from app.cli.console import data_option, port_option, say
from app.sandbox.tiers import TIERS
from app.settings import Settings, read_settings

if TYPE_CHECKING:
    from app.sandbox.choice import Isolation


def prepared(settings: Settings) -> "Isolation":
    """The backend for a server on this machine's loopback, with its runtime built."""
    from app.server import wiring

    isolation = wiring.isolation(settings, for_strangers=False)
    say(f"Sandboxes: {isolation.backend} backend, because {isolation.reason}.")
    isolation.build(say)
    return isolation


async def _try_languages(settings: Settings, isolation: "Isolation") -> None:
    """One that fails would stop the server from starting. Raises SandboxError."""
    from app.health import checks
    from app.server import wiring

    async with wiring.engine(replace(settings, pool_mib=0), isolation) as engine:
        versions = await checks.versions(engine.pool)
    say(f"Languages: {', '.join(map(' '.join, versions.items()))}.")


@click.command()
@click.option("--no-chain", is_flag=True, help="Leave out anvil, which only `dev` needs.")
@click.option(
    "--for-image", is_flag=True, help="Build the native runtime, though it cannot run here."
)
@click.option(
    "--languages",
    default="",
    metavar="LIST",
    help="Also install these: `all`, names such as c,go, or your own FILE.toml.",
)
def setup(no_chain: bool, for_image: bool, languages: str) -> None:
    """Build the sandbox runtime and fetch the local chain. Safe to repeat."""
    from app.devnet import anvil
    from app.sandbox import runtime
    from app.server import wiring

    settings = read_settings()
    saved = wiring.chosen_languages(settings)
    if words := [word.strip() for word in languages.split(",") if word.strip()]:
        words = [os.path.abspath(word) if word.endswith(".toml") else word for word in words]
        earlier = saved.read_text().splitlines() if saved.exists() else []
        earlier = [each for each in earlier if not each.endswith(".toml") or os.path.exists(each)]
        listed = "\n".join(dict.fromkeys([*earlier, *words]))
        settings = replace(settings, languages=listed)
    if for_image:
        runtime.build_folder(settings.runtime_dir, wiring.packages(settings), say, for_image=True)
    else:
        isolation = prepared(settings)
        if words:
            asyncio.run(_try_languages(settings, isolation))
    if words:
        saved.write_text(f"{listed}\n")
    if not no_chain:
        anvil.install(settings.runtime_dir, say)
    say("Ready.")


@click.command()
@port_option
@data_option
def serve(port: int | None, data_dir: Path | None) -> None:
    """Run the service, from settings."""
    import uvloop

    from app.server import listener, wiring
    from app.server.application import open_service
    from app.telemetry import configure_logs

    settings = read_settings(port=port, data_dir=data_dir)
    wiring.terms(settings)
    isolation = wiring.isolation(settings, for_strangers=True)
    configure_logs(settings.log_level)
    uvloop.run(listener.serve(settings, open_service(settings, isolation)))


@click.command()
@port_option
@data_option
def dev(port: int | None, data_dir: Path | None) -> None:
    """Run the service on loopback, with a local chain and a faucet."""
    import uvloop

    from app.devnet.service import faucet, local_chain
    from app.server import listener
    from app.server.application import open_service
    from app.telemetry import configure_logs

    settings = read_settings(port=port, data_dir=data_dir)
    isolation = prepared(settings)
    configure_logs(settings.log_level)
    with local_chain(settings, say) as (settings, chain):
        say(f"Local chain: {chain.url}. Payee: {settings.pay_to}. Service: {settings.url}")
        uvloop.run(listener.serve(settings, open_service(settings, isolation, [faucet(chain)])))


@click.command()
@port_option
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Where its files and bridges are kept. Default: ./data/workspace.",
)
@click.option(
    "--tier",
    type=click.Choice(list(TIERS), case_sensitive=False),
    default="premium",
    show_default=True,
    help="Its size, fixed when it is first made.",
)
def workspace(port: int | None, data_dir: Path | None, tier: str) -> None:
    """Serve one workspace on loopback, with no payment."""
    import uvloop

    from app.server import listener
    from app.telemetry import configure_logs
    from app.workspaces.local import open_local

    given = read_settings(port=port)
    folder = data_dir or given.data_dir / "workspace"
    settings = replace(given, host="127.0.0.1", public_url=None, data_dir=folder)
    isolation = prepared(settings)
    configure_logs(settings.log_level)
    say(f"Workspace: {settings.url}")
    uvloop.run(listener.serve(settings, open_local(settings, isolation, TIERS[tier])))
