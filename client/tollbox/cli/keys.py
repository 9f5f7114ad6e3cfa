"""`tollbox key`: the buyer's commands for an API key and its credit."""

import csv
import sys

import click
import msgspec

from tollbox import credentials
from tollbox.cli.console import money, optional_dollars, printable, read_dollars, say, url_option
from tollbox.cli.purchase import connected, explained, idempotency_key
from tollbox.cli.wallet import save_first_server
from tollbox.client import Client
from tollbox.contract.keys import Entry, Key
from tollbox.contract.money import dollars
from tollbox.errors import TollboxError


@click.group()
def key() -> None:
    """Buy an API key, and look after its credit.

    The key is TOLLBOX_API_KEY, else the one that was saved last for the server.
    """


@key.command()
@click.argument("name", default="agent")
@click.option("--amount", default="0.10", callback=read_dollars, help="Dollars. Default: 0.10.")
@click.option("--metered", is_flag=True, help="Make its runs cost what they use.")
@click.option("--daily-limit", callback=optional_dollars, help="The most dollars to spend a day.")
@url_option
def buy(name: str, amount: int, metered: bool, daily_limit: int | None, url: str | None) -> None:
    """Buy a key with credit on it, print it, and save it for its server."""
    limit = dollars(daily_limit) if daily_limit else None
    order = (name, amount, metered, limit)
    with connected(url) as client, idempotency_key(client, order) as once:
        bought = client.buy_key(
            name, dollars(amount), metered=metered or None, daily_limit=limit, idempotency_key=once
        )
        click.echo(printable(str(bought.api_key)))
        _keep(client.url, bought, str(bought.api_key))
        save_first_server(url)


@key.command()
@url_option
def save(url: str | None) -> None:
    """Save a key that you have, for its server. It is asked for, or read from a pipe."""
    typed = (
        click.prompt("Key", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    )
    if not credentials.trimmed(typed):
        raise click.UsageError("Give the key on standard input.")
    with connected(url, api_key=typed) as client:
        _keep(client.url, client.key(), str(client.api_key))
        save_first_server(url)


def _keep(url: str, about: Key, secret: str) -> None:
    credentials.save_api_key(url, about.agent_id, secret)
    say(f"This key has {money(about.balance)}, and is saved for {credentials.origin(url)}.")
    if len(credentials.saved_api_keys(url)) > 1:
        say("Earlier keys keep their credit: see `tollbox key list`, and `tollbox key use`.")


@key.command("list")
@url_option
def list_saved(url: str | None) -> None:
    """List the server's saved keys, with their balances. The first one pays."""
    with explained():
        for agent_id, secret in credentials.saved_api_keys(credentials.server_url(url)).items():
            try:
                with Client(url, api_key=secret) as client:
                    about = client.key()
                click.echo(printable(f"{agent_id}  {money(about.balance)}  {about.name}"))
            except TollboxError as error:
                if error.status != 401:
                    raise
                click.echo(f"{agent_id}  replaced or revoked")


@key.command()
@click.argument("agent_id")
@url_option
def use(agent_id: str, url: str | None) -> None:
    """Let an earlier saved key pay again."""
    with explained():
        if not (
            secret := credentials.saved_api_keys(url := credentials.server_url(url)).get(agent_id)
        ):
            raise click.ClickException("no such key is saved: `tollbox key list` shows their ids")
        credentials.save_api_key(url, agent_id, secret)


@key.command()
@url_option
def balance(url: str | None) -> None:
    """Print the key's balance."""
    with connected(url) as client:
        click.echo(money(client.key().balance))


@key.command()
@click.argument("amount", default="0.10", callback=read_dollars)
@url_option
def topup(amount: int, url: str | None) -> None:
    """Add AMOUNT dollars of credit from the wallet, and print the new balance."""
    with connected(url) as client, idempotency_key(client, ("topup", amount)) as once:
        click.echo(money(client.top_up(dollars(amount), idempotency_key=once).balance))


@key.command()
@click.option("--csv", "as_csv", is_flag=True, help="Print every column, for a spreadsheet.")
@url_option
def statement(as_csv: bool, url: str | None) -> None:
    """List the key's charges, top-ups and withdrawals, newest first."""
    sheet = csv.DictWriter(sys.stdout, Entry.__struct_encode_fields__)
    with connected(url) as client:
        for number, entry in enumerate(client.statement()):
            fields = msgspec.to_builtins(entry) | {"amount": f"{entry.amount:.6f}"}
            if not as_csv:
                about = (entry.product, entry.language, entry.tier, entry.wallet, entry.transaction)
                line = f"{entry.at}  {entry.kind:<10} {fields['amount']:>12}"
                click.echo(printable("  ".join([line, *filter(None, about)])))
                continue
            if number == 0:
                sheet.writeheader()
            sheet.writerow({name: _as_text(name, value) for name, value in fields.items()})


def _as_text(name: str, value: object) -> object:
    """The server is not trusted with a spreadsheet, which would run a formula."""
    is_formula = name != "amount" and str(value).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


@key.command()
@click.argument("amount", required=False, callback=optional_dollars)
@url_option
def withdraw(amount: int | None, url: str | None) -> None:
    """Have AMOUNT dollars of credit, or all, sent back to the wallets that paid it."""
    with connected(url) as client, idempotency_key(client, ("withdraw", amount)) as once:
        for refund in client.withdraw(dollars(amount) if amount else None, idempotency_key=once):
            click.echo(f"{money(refund.amount)} is due to {printable(refund.wallet)}.")
