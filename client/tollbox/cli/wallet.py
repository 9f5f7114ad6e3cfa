"""`tollbox wallet` and `tollbox server`: who pays, and whom."""

import secrets

import click

from tollbox import credentials, saved
from tollbox.cli.console import money, printable, say, url_option
from tollbox.cli.purchase import connected, explained
from tollbox.contract.wallets import WalletStatus


@click.group(invoke_without_command=True)
@url_option
@click.pass_context
def wallet(context: click.Context, url: str | None) -> None:
    """Show the wallet's address, network and balance, and how to fund it.

    The wallet is TOLLBOX_WALLET_KEY, else the one that `tollbox wallet new` saved.
    """
    context.obj = url
    if context.invoked_subcommand is None:
        with connected(url) as client:
            if key := client.wallet_key:  # Even if the server does not answer.
                click.echo(f"address  {_address(key)}")
            _show(client.wallet())


@wallet.command()
@url_option
@click.pass_obj
def new(outer_url: str | None, url: str | None) -> None:
    """Make a wallet, save its key, and print its address. It never replaces one."""
    file, key = saved.folder(saved.WALLET), secrets.token_hex(32)
    with explained():
        credentials.check_private(credentials.server_url(url or outer_url))
    try:
        saved.write(file, key, replace=False)
    except FileExistsError:
        message = f"you have a wallet already, in {file}: `tollbox wallet` shows it"
        raise click.ClickException(message) from None
    click.echo(_address(key))
    save_first_server(url or outer_url)
    say(f"Its key is in {file}, and nowhere else: keep a copy. Next, run `tollbox wallet fund`.")
    if credentials.variable("TOLLBOX_WALLET_KEY"):
        say("Unset TOLLBOX_WALLET_KEY first, since that wallet pays while it is set.")


@wallet.command()
@url_option
@click.pass_obj
def fund(outer_url: str | None, url: str | None) -> None:
    """Get play money from the faucet of a `tollbox dev` server."""
    with connected(url or outer_url) as client:
        click.echo(money(client.fund_wallet().balance))
        save_first_server(url or outer_url)


@click.command()
@click.argument("url", required=False)
def server(url: str | None) -> None:
    """Save URL as the server to buy from, and print the one in force."""
    with explained():
        if url:
            _save_server(url)
        click.echo(credentials.server_url())
    if url and credentials.variable("TOLLBOX_URL"):
        say("The new one is saved, but TOLLBOX_URL comes first while it is set.")


def save_first_server(url: str | None) -> None:
    if url and not saved.read(saved.folder(saved.SERVER)):
        _save_server(url)
        say(f"{credentials.origin(url)} is now the saved server. `tollbox server URL` changes it.")


def _save_server(url: str) -> None:
    credentials.check_private(url := credentials.server_url(url))
    saved.write(saved.folder(saved.SERVER), url)


def _address(key: str) -> str:
    from tollbox.payer import account

    return account(key).address


def _show(status: WalletStatus) -> None:
    network = printable(status.network)
    click.echo(f"network  {network}{' (play money)' if status.faucet else ''}")
    click.echo(f"balance  {money(status.balance)}")
    by_hand = f"send USDC on {network} to that address. It needs no ether"
    click.echo(f"To add money, {'run `tollbox wallet fund`' if status.faucet else by_hand}.")
