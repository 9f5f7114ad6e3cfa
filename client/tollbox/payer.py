"""Reads a server's terms, and signs `exact` payments."""

import base64
import secrets
import time
from typing import Any

import msgspec
from eth_account.signers.local import LocalAccount

from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.networks import NETWORKS
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.wire import Terms, to_header

_USUAL_SECONDS, _MOST_SECONDS = 120, 3600


def read_challenge(header: str) -> tuple[Terms, Offer]:
    """From a PAYMENT-REQUIRED header. Raises ValueError unless it asks for USDC that we know."""
    return read_option(msgspec.json.decode(base64.b64decode(header)), "exact")[:2]


def read_option(challenge: Any, scheme: str) -> tuple[Terms, Offer, dict[str, Any]]:
    """The same for any scheme, with its entry of `accepts`."""
    try:
        for option in challenge["accepts"]:
            for network in NETWORKS.values():
                asked = (option["scheme"], option["network"], option["asset"].lower())
                if asked == (scheme, network.caip2, network.usdc.lower()):
                    offer = Offer(challenge["resource"]["url"], "", int(option["amount"]))
                    return Terms(network, option["payTo"]), offer, option
    except (LookupError, TypeError, AttributeError):
        pass
    raise ValueError(f"the server does not take {scheme} payments of USDC on Base or Base Sepolia")


def valid_until(option: dict[str, Any]) -> int:
    """When a payment for this entry of `accepts` expires, if it is signed now."""
    asked = option.get("maxTimeoutSeconds")
    seconds = min(asked, _MOST_SECONDS) if isinstance(asked, int) else 0
    return int(time.time()) + max(seconds, _USUAL_SECONDS)


def authorize(wallet: LocalAccount, terms: Terms, price: int) -> Authorization:
    until, nonce = int(time.time()) + _USUAL_SECONDS, f"0x{secrets.token_hex(32)}"
    unsigned = Authorization(wallet.address.lower(), terms.payee.lower(), price, 0, until, nonce)
    return sign(wallet, terms, unsigned)


def sign(wallet: LocalAccount, terms: Terms, authorization: Authorization) -> Authorization:
    return authorization.signed_by(wallet, terms.network)


def pay(wallet: LocalAccount, terms: Terms, offer: Offer) -> dict[str, str]:
    """The header that pays for `offer`."""
    payment = terms.payment(offer, authorize(wallet, terms, offer.price), 2)
    return {"PAYMENT-SIGNATURE": to_header(payment)}
