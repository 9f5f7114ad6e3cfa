"""What a workspace costs."""

import math
from decimal import Decimal

from app.sandbox.tiers import Tier
from app.settings import Settings
from app.units import MIB
from tollbox.contract.money import UNITS_PER_DOLLAR


def price_of(settings: Settings, tier: Tier) -> int:
    """For `workspace_minutes` of running time, with the disk that it has beyond the tier's."""
    gibs = Decimal(tier.lasting_disk - tier.disk) / (1024 * MIB)
    more = gibs * Decimal(str(settings.workspace_gib_price)) * UNITS_PER_DOLLAR
    return settings.workspace_prices[tier.name] + math.ceil(more)
