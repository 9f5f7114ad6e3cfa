"""What a server says of itself: its health, what it sells, and why it refuses."""

from typing import Annotated, Any

from msgspec import field

from tollbox.contract.message import Message, Time, about, published

_Dollars = Annotated[str, about("Dollars.")]
_Url = Annotated[str, about(format="uri")]
_WRONG_MODE = "mode must be one of script, notebook."


class HealthChecks(Message):
    sandbox: str
    database: str
    settlement: str


class TierLimits(Message, kw_only=True):
    price: _Dollars
    memory_mib: int = field(name="memoryMiB")
    cpu: float
    timeout_secs: int
    processes: int
    disk_mib: int = field(name="diskMiB")
    output_mib: int = field(name="outputMiB")
    at_once_per_payer: int


class MeteredRates(Message):
    per_call: float
    per_core_second: float
    per_mib: float = field(name="perMiB")


class Unclaimed(Message):
    """What channels owe that is not yet claimed on the chain."""

    unclaimed: _Dollars
    unclaimed_since: str | None


class Slots(Message):
    slots: int
    free: int
    queued: int


class RecentCalls(Message):
    calls: int
    success_rate: float | None
    median_ms: float | None
    p95_ms: float | None


@published("health")
class Health(Message, kw_only=True):
    """From a real run in each language and a real check of settlement and database, each minute."""

    status: Annotated[str, about(enum=["ok", "unavailable"])]
    reason: Annotated[str | None, about("What does not work, what still does, and what to do.")] = (
        None
    )
    version: str
    checked_at: Time
    checks: HealthChecks
    resources: Annotated[
        dict[str, str], about("Storage and file descriptors: `ok`, or what is running out.")
    ]
    features: Annotated[
        dict[str, str],
        about("Each optional feature that is on: `ok`, what is wrong, or what is sold out."),
    ]
    backend: Annotated[str, about(enum=["native", "docker"])]
    network: str
    languages: Annotated[dict[str, str], about("The version of each language that has run.")]
    unavailable_languages: Annotated[
        dict[str, str], about("Each language that is not sold just now, and why.")
    ]
    tiers: Annotated[dict[str, TierLimits], about("Those that fit this machine. No other is sold.")]
    metered: Annotated[
        MeteredRates | None,
        about("The metered rates in dollars, or null if every run costs its listed price."),
    ]
    channels: Unclaimed
    capacity: Slots
    recent: RecentCalls


@published("ready", {"status": "ready"})
class Ready(Message):
    """This server can take requests."""

    status: Annotated[str, about(const="ready")]


@published("resources", {"version": 1, "resources": ["https://tollbox.example/api/execute"]})
class PaidResources(Message):
    """The URLs that answer 402, for catalogs."""

    version: Annotated[int, about(const=1)]
    resources: list[_Url]


@published("error", {"code": "invalid_request", "message": _WRONG_MODE, "error": _WRONG_MODE})
class Refusal(Message):
    """Every refusal. A 402 adds x402's version 1 fields."""

    code: Annotated[str, about("Stable, for programs.")]
    message: Annotated[str, about("Names the cause, and what is allowed.")]
    error: Annotated[str, about("The message again; in a 402 that can be paid, the code.")]
    withdrawable: Annotated[
        float | None, about("Only with `cannot_withdraw`: the dollars that can be withdrawn now.")
    ] = None


class WayToPay(Message):
    scheme: Annotated[str, about(const="exact")]
    network: str
    asset: Annotated[str, about("USDC's address.")]
    pay_to: str
    max_amount_required: Annotated[str, about("Millionths of a dollar.", pattern="^[0-9]+$")]
    max_timeout_seconds: int
    resource: _Url
    description: str
    mime_type: str
    extra: Annotated[dict[str, Any], about("The token's EIP-712 name and version.")]


@published("payment-required")
class PaymentRequired(Refusal, kw_only=True):
    """What to pay, in x402 version 1. The PAYMENT-REQUIRED header says the same in version 2."""

    x402_version: Annotated[int, about(const=1)]
    accepts: Annotated[list[WayToPay], about(minItems=1)]
