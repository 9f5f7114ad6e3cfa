"""`tollbox verify`: checks a receipt, with no server and no chain."""

import json
from datetime import UTC, datetime
from typing import IO, Any

import click

from tollbox.cli.console import printable
from tollbox.contract import receipts
from tollbox.contract.errors import ReceiptError
from tollbox.contract.money import dollars


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader might be shown one of two values, while the other is the one that was signed."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a field is given twice")
    return fields


def _read(file: IO[bytes]) -> dict[str, Any]:
    try:
        fields = json.loads(file.read(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"{file.name} is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise click.ClickException(f"{file.name} must hold a JSON object")
    return fields


@click.command()
@click.argument("result", type=click.File("rb"))
@click.option("--request", required=True, type=click.File("rb"), help="The request, as JSON.")
@click.option("--signer", required=True, help="The service's address, from its /api/signers.")
def verify(result: IO[bytes], request: IO[bytes], signer: str) -> None:
    """Check the receipt in RESULT, a JSON file. Exits with 1 unless it holds.

    A receipt proves what the operator stated. It does not prove that the program was really run.
    """
    try:
        receipt = receipts.verify(_read(result), _read(request), signer.strip())
    except ReceiptError as error:
        raise click.ClickException(f"not verified: {error}") from None
    ran = f"{receipt['runtime']} gave this result for this request"
    paid = f"{receipt['payer']} was charged ${dollars(int(receipt['charged']))}"
    issued = datetime.fromtimestamp(min(int(receipt["issuedAt"]), 10**11), UTC)
    when = f"{issued:%Y-%m-%dT%H:%M:%S}.000Z"
    click.echo(printable(f"Verified: {signer} stated at {when} that {ran}, and that {paid}."))
