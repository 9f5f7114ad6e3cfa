"""The operator's commands for agents."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from app.cli.console import (
    data_option,
    existing_database,
    optional_dollars,
    printable,
    read_dollars,
)
from tollbox.contract.keys import Key, KeyRequest
from tollbox.contract.money import dollars

if TYPE_CHECKING:
    from app.agents.registry import Agents


def _as_json(key: Key) -> str:
    return json.dumps(msgspec.to_builtins(key))


def _with_agents(data_dir: Path | None, act: Callable[["Agents"], Awaitable[str]]) -> None:
    from app.agents.registry import Agents

    async def run() -> str:
        return await act(Agents(database))

    with existing_database(data_dir or click.get_current_context().obj) as (_, database):
        click.echo(asyncio.run(run()))


@click.group(invoke_without_command=True)
@data_option
@click.pass_context
def agents(context: click.Context, data_dir: Path | None) -> None:
    """List agents; or issue, credit or revoke a key; or give a workspace a new URL."""

    async def show(registry: "Agents") -> str:
        lines = (
            f"{each.id}  {'free' if each.is_free else '$' + dollars(each.balance):<11} "
            f"{'revoked' if each.revoked_at else 'active':<8} {printable(each.name)}"
            for each in await registry.all()
        )
        return "\n".join(lines) or "There are no agents yet."

    context.obj = data_dir
    if not context.invoked_subcommand:
        _with_agents(data_dir, show)


@agents.command()
@click.argument("name")
@click.option("--amount", default="1", callback=read_dollars, help="Dollars of credit. Default: 1.")
@click.option("--private", is_flag=True, help="Make its runs private unless it says otherwise.")
@click.option("--free", is_flag=True, help="Never charge it, so --amount does not apply.")
@click.option("--metered", is_flag=True, help="Make its runs cost what they use.")
@click.option("--daily-limit", callback=optional_dollars, help="The most dollars to spend a day.")
@data_option
def issue(
    name: str, amount: int, private: bool, free: bool, data_dir: Path | None, **options: object
) -> None:
    """Make an agent with free credit, and print its key."""
    from app.web import contract

    async def make(registry: "Agents") -> str:
        credit = 0 if free else amount
        agent_id = await registry.issue(name, credit, private=private, is_free=free, **options)
        agent = await registry.get(agent_id)
        return _as_json(agent.describe(await registry.new_key(agent.id)))

    contract.convert(KeyRequest, {"name": name})
    _with_agents(data_dir, make)


@agents.command()
@click.argument("agent_id")
@click.argument("amount", callback=read_dollars)
@data_option
def credit(agent_id: str, amount: int, data_dir: Path | None) -> None:
    """Give an agent AMOUNT dollars of credit."""

    async def give(registry: "Agents") -> str:
        await registry.give_credit(agent_id, amount)
        return _as_json((await registry.get(agent_id)).describe())

    _with_agents(data_dir, give)


@agents.command()
@click.argument("agent_id")
@data_option
def revoke(agent_id: str, data_dir: Path | None) -> None:
    """End an agent's key for good. The credit that it paid for becomes a refund."""

    async def end(registry: "Agents") -> str:
        due = await registry.revoke(agent_id)
        lines = [f"${dollars(each.amount)} is due to {each.payer}." for each in due]
        lines += (
            f"Its workspace {name} is kept. For a new URL: tollbox agents workspace-url {name}"
            for name in await registry.workspace_ids(agent_id)
        )
        return "\n".join((f"Revoked {agent_id}.", *lines))

    _with_agents(data_dir, end)


@agents.command("workspace-url")
@click.argument("workspace_id")
@data_option
def workspace_url(workspace_id: str, data_dir: Path | None) -> None:
    """Print a new URL for a workspace. Its previous one stops working."""
    from app.workspaces.workspace_registry import Registry

    async def renew(registry: Registry) -> str | None:
        return (await registry.new_url(await registry.get(workspace_id))).url

    with existing_database(data_dir or click.get_current_context().obj) as (settings, database):
        click.echo(asyncio.run(renew(Registry(database, settings))))
