"""Reads the terms of a 402."""

import math
import time
from typing import Any

from msgspec import Struct

from tollbox.contract.x402.networks import NETWORKS, Network
from tollbox.contract.x402.offer import VALID_SECONDS, Offer

AHEAD = "secondsAhead"
"""Our own field in a 402's terms: how far the server's clock is ahead of ours."""
_MOST_SECONDS = 3600


class Option(Struct, frozen=True):
    """An entry of `accepts`."""

    network: Network
    payee: str
    offer: Offer
    seconds: int
    """How far ahead of our clock a payment expires."""
    extra: dict[str, Any]

    def valid_until(self) -> int:
        return int(time.time()) + self.seconds


def read_option(challenge: Any, scheme: str) -> Option:
    """Raises ValueError unless the server takes USDC that we know, by this scheme."""
    try:
        for entry in challenge["accepts"]:
            for network in NETWORKS.values():
                asked = (entry["scheme"], entry["network"], entry["asset"].lower())
                if asked == (scheme, network.caip2, network.usdc.lower()):
                    offer = Offer(challenge["resource"]["url"], "", int(entry["amount"]))
                    extra = entry.get("extra", {})
                    seconds = _seconds(entry) + math.ceil(challenge.get(AHEAD, 0))
                    return Option(network, entry["payTo"], offer, seconds, extra)
    except (LookupError, TypeError, AttributeError):
        pass
    raise ValueError(f"the server does not take {scheme} payments of USDC on Base or Base Sepolia")


def _seconds(entry: dict[str, Any]) -> int:
    asked = entry.get("maxTimeoutSeconds")
    return max(min(asked, _MOST_SECONDS) if isinstance(asked, int) else 0, VALID_SECONDS)
