"""A wallet's balance, and how a wallet shows who it is without paying."""

import urllib.parse
from typing import Annotated

from tollbox.contract.message import Message, about, published

MOST_SECONDS = 300
"""How far ahead a signed request may expire."""


@published("wallet")
class WalletStatus(Message):
    """What a wallet holds on this server's network."""

    address: str
    network: str
    balance: Annotated[float, about("Dollars of USDC.", minimum=0)]
    faucet: Annotated[bool, about("Whether POST /dev/faucet gives play money.")]


def text_to_sign(method: str, url: str, until: int) -> str:
    """It names the server, so that another cannot pass the signature on."""
    parts = urllib.parse.urlsplit(url)
    host = "localhost" if parts.hostname in ("127.0.0.1", "::1") else parts.hostname
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return f"Tollbox: {method} {parts.scheme}://{host}:{port}{parts.path} until {until}"
