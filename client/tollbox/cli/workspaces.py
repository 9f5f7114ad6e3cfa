"""`tollbox workspaces`: the buyer's commands for sandboxes that keep their files."""

import json
import shlex
from pathlib import Path
from typing import Any

import click
import msgspec

from tollbox import credentials, saved
from tollbox.cli import transfers
from tollbox.cli.console import finite, max_price_option, printable, say, show_output, url_option
from tollbox.cli.purchase import connected, idempotency_key
from tollbox.cli.sources import piped
from tollbox.client import Client
from tollbox.contract.money import dollars
from tollbox.contract.workspaces import WorkspaceStatus
from tollbox.errors import TollboxError
from tollbox.workspace import Workspace

_named = click.argument("name", required=False, default="", metavar="[ID]")


@click.group()
def workspaces() -> None:
    """Buy and use sandboxes that keep their files.

    ID is a workspace's id, or the start of it. Without one, the workspace is the one that was
    bought last on this machine.
    """


def _saved_id(client: Client, name: str) -> str:
    ids = [
        each.name for each in saved.newest_first(credentials.saved_for(client.url, "workspaces"))
    ]
    found = [each for each in ids if each.startswith((name.lower(), f"ws_{name.lower()}"))]
    if name and len(found) > 1:
        raise click.ClickException(printable(f"{name} starts several ids: {', '.join(found)}"))
    if not found:
        raise click.ClickException(
            printable(
                f"no workspace {name} is saved here: " if name else "no workspace is saved here: "
            )
            + "buy one with `tollbox workspaces buy`, or reach one that `tollbox workspaces list` "
            "shows with `tollbox workspaces url ID --new`"
        )
    return found[0]


def _opened(client: Client, name: str) -> Workspace:
    file = credentials.workspace_file(client.url, _saved_id(client, name))
    workspace = client.workspace(saved.read(file))
    try:
        workspace.status()
    except TollboxError as error:
        if error.status != 404:
            raise
        advice = f"If its URL was replaced, run `tollbox workspaces url {file.name} --new`."
        raise TollboxError(error.code, f"{error.message} {advice}", error.status) from None
    return workspace


def _keep(client: Client, workspace: Workspace) -> WorkspaceStatus:
    status = workspace.status()
    saved.write(credentials.workspace_file(client.url, status.workspace_id), workspace.url)
    return status


def _line(status: WorkspaceStatus) -> str:
    left = f"{status.seconds_left / 60:.1f} min left"
    return printable(f"{status.workspace_id}  {status.tier:<8}  {left}  until {status.removed_at}")


@workspaces.command()
@click.option("--tier", help="The sandbox's size. Default: standard, or the snapshot's.")
@click.option("--installs", is_flag=True, help="Let pip, uv and npm work in it.")
@click.option("--disk-mib", type=int, help="A larger disk, up to 8192. It costs more.")
@click.option("--from", "snapshot", metavar="SNAPSHOT", help="Start with that snapshot's files.")
@max_price_option
@url_option
def buy(max_price: int, url: str | None, **wanted: Any) -> None:
    """Buy one, save its secret URL, and print its id."""
    with (
        connected(url, max_price=dollars(max_price)) as client,
        idempotency_key(client, ("workspace", *sorted(wanted.items()))) as once,
    ):
        status = _keep(client, client.buy_workspace(idempotency_key=once, **wanted))
    click.echo(printable(status.workspace_id))
    say(f"It may run for {status.seconds_left / 60:g} minutes. Try `tollbox workspaces shell`.")


@workspaces.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
@url_option
def list_all(as_json: bool, url: str | None) -> None:
    """List those that your key and your wallet bought."""
    with connected(url) as client:
        found = client.workspaces()
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(found)))
    elif found:
        click.echo("\n".join(map(_line, found)))
    else:
        say("You have none. `tollbox workspaces buy` buys one.")


@workspaces.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="COMMAND...")
@click.option("-w", "--workspace", "name", default="", metavar="ID")
@click.option("--language", help="Default: bash, or python in a session.")
@click.option("--session", help="A name. Code with the same one shares its variables.")
@click.option("--timeout", type=float, callback=finite, help="Seconds. Default: 300.")
@click.option("--no-stdin", is_flag=True, help="Leave our own standard input unread.")
@url_option
def run(words: tuple[str, ...], name: str, no_stdin: bool, url: str | None, **options: Any) -> None:
    """Run COMMAND in one, and exit with its code. A single word is read as a whole script."""
    command = words[0] if len(words) == 1 else shlex.join(words)
    with connected(url) as client:
        workspace = _opened(client, name)
        stdin = None if no_stdin or options["session"] else piped()
        try:
            result = workspace.exec(command, stdin=stdin, on_output=show_output, **options)
        except KeyboardInterrupt:
            say("\nThe command goes on. `tollbox workspaces stop` ends all that runs there.")
            raise
    for note in filter(None, (result.notice, result.hint)):
        say(printable(note))
    raise SystemExit(result.exit_code)


@workspaces.command()
@_named
@url_option
def shell(name: str, url: str | None) -> None:
    """Open a terminal in one."""
    from tollbox.cli.terminal import attach

    with connected(url) as client:
        workspace = _opened(client, name)
        attach(workspace.url)


@workspaces.command()
@click.argument("source")
@click.argument("target")
@url_option
def cp(source: str, target: str, url: str | None) -> None:
    """Copy a file or a folder to or from one. Write its side as ID:PATH, or as :PATH."""
    remote = transfers.remote(source), transfers.remote(target)
    if all(remote) or not (found := remote[0] or remote[1]):
        raise click.UsageError("Write exactly one side as ID:PATH or :PATH.")
    with connected(url) as client:
        workspace = _opened(client, found[0])
        if remote[0]:
            transfers.download(workspace, found[1], target)
        else:
            transfers.upload(workspace, Path(source), found[1])


@workspaces.command()
@_named
@max_price_option
@url_option
def extend(name: str, max_price: int, url: str | None) -> None:
    """Buy more running time for one."""
    with connected(url, max_price=dollars(max_price)) as client:
        whole = _whole_id(client, name)
        with idempotency_key(client, ("extend", whole)) as once:
            click.echo(_line(client.extend(whole, idempotency_key=once)))


@workspaces.command()
@_named
@url_option
def stop(name: str, url: str | None) -> None:
    """End all that runs in one, and stop its clock. Its files stay."""
    with connected(url) as client:
        workspace = _opened(client, name)
        workspace.stop()


@workspaces.command("installs")
@_named
@click.option("--off", is_flag=True, help="Take that away again.")
@url_option
def allow_installs(name: str, off: bool, url: str | None) -> None:
    """Let pip, uv and npm work in one."""
    with connected(url) as client:
        _opened(client, name).allow_installs(not off)


@workspaces.command()
@click.argument("name", metavar="ID")
@click.option("--yes", is_flag=True, help="Do not ask.")
@url_option
def remove(name: str, yes: bool, url: str | None) -> None:
    """Delete one, with its files. Time that is left is not refunded."""
    if not name:
        raise click.UsageError("Give the id of the workspace to remove.")
    with connected(url) as client:
        file = credentials.workspace_file(client.url, whole := _whole_id(client, name))
        if not yes:
            click.confirm(f"Delete {whole} and its files?", abort=True, err=True)
        if not file.exists():
            _keep(client, client.renew_url(whole))
        _opened(client, whole).remove()
        file.unlink()


@workspaces.command()
@_named
@click.option("--name", "label", default="", help="Something to know it by.")
@url_option
def snapshot(name: str, label: str, url: str | None) -> None:
    """Save the files of one as they are now, and print the snapshot's secret id."""
    with connected(url) as client:
        click.echo(printable(_opened(client, name).snapshot(label).snapshot_id))


@workspaces.command()
@_named
@click.option("--delete", "unwanted", metavar="SNAPSHOT", help="Delete that one instead.")
@url_option
def snapshots(name: str, unwanted: str | None, url: str | None) -> None:
    """List the snapshots of one, the newest first."""
    with connected(url) as client:
        workspace = _opened(client, name)
        if unwanted is not None:
            workspace.delete_snapshot(unwanted)
            return
        for it in workspace.snapshots():
            size = f"{it.size / 2**20:.1f} MiB"
            click.echo(printable(f"{it.snapshot_id}  {it.created_at}  {size}  {it.name}".rstrip()))


@workspaces.command()
@click.argument("snapshot_id", metavar="SNAPSHOT")
@click.option("-w", "--workspace", "name", default="", metavar="ID")
@click.option("--yes", is_flag=True, help="Do not ask.")
@url_option
def restore(snapshot_id: str, name: str, yes: bool, url: str | None) -> None:
    """Replace the files of one with a snapshot's. That ends all that runs there."""
    with connected(url) as client:
        workspace = _opened(client, name)
        if not yes:
            click.confirm("Lose all changes since that snapshot?", abort=True, err=True)
        workspace.restore(snapshot_id)


@workspaces.command("url")
@_named
@click.option("--new", is_flag=True, help="Replace it. That ends all that runs in the workspace.")
@url_option
def show_url(name: str, new: bool, url: str | None) -> None:
    """Print the secret URL of one, which opens it in a browser."""
    with connected(url) as client:
        if new:
            _keep(client, client.renew_url(name := _whole_id(client, name)))
        click.echo(printable(_opened(client, name).url))


def _whole_id(client: Client, name: str) -> str:
    """A whole id needs no saved URL."""
    return name.lower() if transfers.WHOLE_ID.fullmatch(name) else _saved_id(client, name)
