"""Judges from the chain and the buyers' records. It shares no code with the ledger."""

import itertools
from collections import Counter

from eth_utils import keccak

from app.devnet.anvil import NETWORK
from tollbox.contract.x402.escrow import ESCROW

_USED = f"0x{keccak(b'AuthorizationUsed(address,bytes32)').hex()}"
_TRANSFER = f"0x{keccak(b'Transfer(address,address,uint256)').hex()}"

DOUBLE, UNSERVED, UNPAID = "double charges", "paid and unserved", "served and unpaid"
WRONG, ABANDONED = "wrong outputs", "neither paid nor served"
BREACHES = (DOUBLE, UNSERVED, UNPAID, WRONG, ABANDONED)


def transfers(chain, payee):
    """The transaction of each transfer to the payee, by the nonce that authorized it."""
    logs = chain.ask("eth_getLogs", {"address": NETWORK.usdc, "fromBlock": "0x0"})
    return {
        used["topics"][2]: moved["transactionHash"]
        for used, moved in itertools.pairwise(logs)
        if (used["topics"][0], moved["topics"][0]) == (_USED, _TRANSFER)
        and int(moved["topics"][2], 16) == int(payee, 16)
    }


def from_escrow(chain, payee):
    """All that the escrow has sent the payee."""
    topics = [_TRANSFER, *(f"0x{int(address, 16):064x}" for address in (ESCROW, payee))]
    logs = chain.ask("eth_getLogs", {"address": NETWORK.usdc, "fromBlock": "0x0", "topics": topics})
    return sum(int(log["data"], 16) for log in logs)


def charges(purchase, paid):
    return sum(nonce in paid for nonce in purchase.nonces) + purchase.debits


def breaches(purchase, paid):
    charged, served = charges(purchase, paid), purchase.results
    found = {
        DOUBLE: charged > 1,
        UNSERVED: charged > 0 and served < 1,
        UNPAID: served > charged,
        WRONG: purchase.wrong,
        ABANDONED: not charged and not served,
    }
    return [name for name, holds in found.items() if holds]


def judge(purchases, paid):
    """How many purchases show each breach. `paid` holds the nonces that moved money."""
    counts = Counter(dict.fromkeys(BREACHES, 0))
    for purchase in purchases:
        counts.update(breaches(purchase, paid))
    counts[UNSERVED] += len(set(paid) - {nonce for each in purchases for nonce in each.nonces})
    return dict(counts)


def after_written_answers(purchases, paid, written):
    """The double charges in which a server wrote a whole answer for every charge."""
    return sum(1 < charges(each, paid) <= written[each.output] for each in purchases)
