"""What a run costs, and the fields of its result that say so."""

import math
from decimal import Decimal

import msgspec
from eth_account.signers.local import LocalAccount
from msgspec import Struct

from app.sandbox.program import Outcome
from app.sandbox.tiers import Tier
from app.units import MIB
from tollbox.contract.money import UNITS_PER_DOLLAR
from tollbox.contract.runs import CaseResult


class Rates(Struct, frozen=True, rename="camel"):
    """In dollars."""

    per_call: float
    per_core_second: float
    per_mib: float = msgspec.field(name="perMiB")

    def cost(self, tier: Tier, outcome: Outcome, cases: list[CaseResult]) -> int:
        """In USDC's units, rounded up, and at least one."""
        texts = [outcome.stdout, outcome.stderr]
        texts += [text for case in cases for text in (case.stdout, case.stderr)]
        size = sum(len(text.encode()) for text in texts) + sum(each.size for each in outcome.files)
        milliseconds = _exact(outcome.milliseconds) + _exact(outcome.compile_milliseconds)
        cost = (
            _exact(self.per_call)
            + _exact(self.per_core_second) * _exact(tier.cpu) * milliseconds / 1000
            + _exact(self.per_mib) * size / MIB
        )
        return max(1, math.ceil(cost * UNITS_PER_DOLLAR))


def _exact(number: float) -> Decimal:
    return Decimal(str(number))


class Billing(Struct, frozen=True):
    rates: Rates | None = None
    """None where every run costs its listed price."""
    receipt_key: LocalAccount | None = None


class BillRequest(Struct, frozen=True):
    """What a request asks of its bill."""

    metered: bool | None = None
    request_hash: str | None = None
    """Given if it asks for a receipt."""
    ignored: list[str] = []
    """Its `ignoredFields`, which a receipt must cover like the rest of the result."""
