"""Makes each part from the settings. Raises SettingsError, StoreError or SandboxError."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import structlog
from eth_account import Account
from eth_utils.address import is_checksum_address, to_checksum_address
from msgspec import Struct
from msgspec.structs import replace

from app.accounting.origin import LOCAL, bind_origin, check_origin, check_payments_are_on
from app.accounting.recovery import reconcile
from app.accounting.refunds import Refunds
from app.accounting.scan import Progress
from app.chain.reader import Chain
from app.chain.rpc import ChainError
from app.executions.billing import Billing, Rates
from app.executions.engine import Engine
from app.executions.signers import RECEIPTS
from app.payments.channel import channel_rows
from app.payments.channel.channel_rows import CHANNEL
from app.payments.channel.escrow import Escrow
from app.payments.channel.scheme import ChannelScheme
from app.payments.channel.voucher_payment import ChannelFunds
from app.payments.credit.accounts import CREDIT
from app.payments.credit.credit_payment import CreditFunds
from app.payments.exact.exact_payment import ExactScheme
from app.payments.exact.payers import Payers
from app.payments.exact.settlements import Settlements
from app.payments.ledger.claims import Ledger
from app.payments.settlers.facilitator import COINBASE_LEAST_AMOUNT, Facilitator
from app.payments.settlers.facilitator_keys import CoinbaseAuth
from app.payments.settlers.relayer import Relayer
from app.payments.settlers.settler import Settler
from app.sandbox import languages
from app.sandbox.capacity import Capacity, machine_slots
from app.sandbox.choice import Isolation, choose
from app.sandbox.packages import Packages
from app.sandbox.pool import Pool
from app.sandbox.tiers import TIERS
from app.settings import LocalSettings, Settings, SettingsError
from app.store.db import Database
from app.store.keys import open_key
from app.store.replicas import Replica
from app.store.results import ResultBudget, Results
from app.units import MIB
from tollbox.contract.money import UNITS_PER_DOLLAR, dollars
from tollbox.contract.x402.networks import NETWORKS
from tollbox.contract.x402.wire import Terms

log = structlog.get_logger()


def chosen_languages(settings: Settings) -> Path:
    """The file in which `tollbox setup --languages` lists what it has installed."""
    return settings.runtime_dir / "languages"


def packages(settings: Settings) -> Packages:
    saved = chosen_languages(settings)
    listed = settings.languages or (saved.read_text() if saved.exists() else "")
    try:
        return replace(Packages.read(settings.packages_file), added=languages.select(listed))
    except ValueError as error:
        where = "" if settings.languages else f" The languages are listed in {saved}."
        raise SettingsError(f"{error}.{where}") from None


def isolation(settings: Settings, *, for_strangers: bool) -> Isolation:
    # Whoever names a runtime such as gVisor must not get less without a word.
    if settings.docker_runtime and settings.backend == "native":
        raise SettingsError("TOLLBOX_DOCKER_RUNTIME needs TOLLBOX_BACKEND=docker.")
    wanted = "docker" if settings.docker_runtime else settings.backend
    chosen = Isolation(
        *choose(wanted, for_strangers=for_strangers),
        settings.runtime_dir,
        packages(settings),
        settings.docker_base_image,
        settings.docker_runtime,
    )
    if chosen.shows(settings.data_dir):
        raise SettingsError(
            f"Every program could see {settings.data_dir.resolve()}. Set TOLLBOX_DATA_DIR to a "
            "folder outside /usr and TOLLBOX_RUNTIME_DIR."
        )
    return chosen


def capacity(settings: Settings) -> Capacity:
    for name in ("prices", "workspace_prices"):
        if unknown := getattr(settings, name).by_tier.keys() - TIERS.keys():
            raise SettingsError(
                f"TOLLBOX_{name.upper()} names {min(unknown)}; the tiers are {', '.join(TIERS)}."
            )
    queueing = (settings.queue, settings.queue_per_payer, settings.queue_seconds)
    if settings.slots:
        return Capacity(settings.slots, *queueing)
    total, slot_memory = machine_slots(settings.pool_mib * MIB)
    return Capacity(total, *queueing, slot_memory)


@asynccontextmanager
async def engine(
    settings: Settings, isolation: Isolation, billing: Billing | None = None
) -> AsyncIterator[Engine]:
    room = capacity(settings)
    with isolation.open() as backend:
        async with Pool(backend, settings.pool_mib * MIB) as pool:
            yield Engine(pool, room, billing)


def terms(settings: Settings) -> Terms:
    payee, network = settings.pay_to, NETWORKS[settings.network]
    if payee is None:
        raise SettingsError("TOLLBOX_PAY_TO is not set: give the address that is to be paid.")
    if payee[2:] not in (payee[2:].lower(), payee[2:].upper()) and not is_checksum_address(payee):
        raise SettingsError("TOLLBOX_PAY_TO fails its checksum: copy the address again.")
    if int(payee, 16) in (0, int(network.usdc, 16)):
        raise SettingsError("TOLLBOX_PAY_TO must be your wallet, not zero or the token's address.")
    return Terms(network, to_checksum_address(payee))


def chain(settings: Settings, *, beside_server: bool = False) -> Chain:
    """A command that runs `beside_server` takes half of the request budget, and can wait."""
    if settings.rpc_url is None:
        raise SettingsError(f"TOLLBOX_RPC_URL is not set: give a node of {settings.network}.")
    budget = (settings.rpc_per_second / 2, 60) if beside_server else (settings.rpc_per_second, 10)
    return Chain(settings.rpc_url, NETWORKS[settings.network], settings.relayer_gas_limit, *budget)


def settler(settings: Settings, node: Chain, database: Database) -> Settler:
    payee = terms(settings)
    if settings.relayer_key and not settings.facilitator_url:
        limits = (settings.relayer_max_gwei, settings.relayer_gas_limit)
        relayer = Relayer(settings.relayer_key, node, database, *limits)
        if relayer.address == payee.payee:
            raise SettingsError("TOLLBOX_RELAYER_KEY is the payee's key: use one just for gas.")
        return relayer
    if settings.relayer_key or not settings.facilitator_url:
        raise SettingsError("Set exactly one of TOLLBOX_FACILITATOR_URL and TOLLBOX_RELAYER_KEY.")
    auth = None
    if settings.cdp_key_id and settings.cdp_key_secret:
        auth = CoinbaseAuth(settings.cdp_key_id, settings.cdp_key_secret)
    elif settings.cdp_key_id or settings.cdp_key_secret:
        raise SettingsError("Set both TOLLBOX_CDP_KEY_ID and TOLLBOX_CDP_KEY_SECRET, or neither.")
    host = urlsplit(settings.facilitator_url).hostname or ""
    if host.endswith(".coinbase.com") or (auth and not auth.is_payai):
        _check_least_price(settings, COINBASE_LEAST_AMOUNT)
    return Facilitator(settings.facilitator_url, payee, settings.settle_seconds, auth)


def _check_least_price(settings: Settings, least: int) -> None:
    for name in ("prices", "workspace_prices") if settings.workspaces else ("prices",):
        if min(getattr(settings, name)[tier] for tier in TIERS) < least:
            raise SettingsError(
                f"TOLLBOX_{name.upper()} has a price under ${dollars(least)}, "
                "which Coinbase's facilitator refuses."
            )


def origin(settings: Settings) -> str:
    """The chain that the ledger must belong to."""
    return LOCAL if isinstance(settings, LocalSettings) else settings.network


async def match_chain(settings: Settings, database: Database, node: Chain, say: Progress) -> None:
    """Refuses a ledger of another chain, and brings a restored one up to date with this one."""
    payee, where = terms(settings).payee, (settings.data_dir, origin(settings))
    await database.read(lambda db: check_origin(db, *where))
    with suppress(ChainError):  # Health reports that, and the ledger's own mark has been checked.
        await check_payments_are_on(database, node)
    await reconcile(database, node, payee, refund_address(settings), say)
    await database.write(lambda db: bind_origin(db, *where))


def refund_address(settings: Settings) -> str | None:
    address: str | None = settings.refund_key and Account.from_key(settings.refund_key).address
    if address == terms(settings).payee:
        raise SettingsError("TOLLBOX_REFUND_KEY is the payee's key: use one with a small float.")
    return address


async def billing(settings: Settings, database: Database) -> Billing:
    if settings.receipt_key:
        with_money = (settings.relayer_key, settings.refund_key)
        taken = {terms(settings).payee, *(Account.from_key(it).address for it in with_money if it)}
        if Account.from_key(settings.receipt_key).address in taken:
            raise SettingsError("TOLLBOX_RECEIPT_KEY holds money: use a key just for receipts.")
    key = await database.write(lambda db: open_key(db, RECEIPTS, settings.receipt_key))
    rates = (settings.metered_per_call, settings.metered_per_core_second, settings.metered_per_mib)
    return Billing(Rates(*rates) if settings.metered else None, key)


def result_budget(settings: Settings) -> ResultBudget:
    return ResultBudget(settings.results_mib * MIB)


class Payments(Struct, frozen=True):
    """The parts that hold and move money."""

    database: Database
    replica: Replica
    ledger: Ledger
    exact: ExactScheme
    channels: ChannelScheme
    refunds: Refunds


@asynccontextmanager
async def payments(settings: Settings) -> AsyncIterator[Payments]:
    payee, node = terms(settings), chain(settings)
    refund_address(settings)
    async with AsyncExitStack() as stack:
        database = stack.enter_context(Database(settings.database_url, settings.data_dir))
        replica = Replica(database, settings.data_dir, settings.private_url)
        settles = settler(settings, node, database)
        if isinstance(settles, Relayer):
            replica.require_exclusive(settles.name, settles.in_use)
        for part in (replica.joined(), node):
            await stack.enter_async_context(part)
        await match_chain(settings, database, node, _log_recovery)
        await stack.enter_async_context(settles)
        payers = Payers(database)
        settlements = Settlements(node, settles, payers, settings.settle_seconds)
        exact = ExactScheme(payee, node, settles, payers, settlements)
        results = Results(database, settings.result_hours * 3600, result_budget(settings))
        funds = {payee.network.caip2: settlements, CREDIT: CreditFunds(), CHANNEL: ChannelFunds()}
        ledger = Ledger(database, replica, results, funds)
        cap = round(settings.refund_dollars_a_day * UNITS_PER_DOLLAR)
        refunds = Refunds(database, exact, settings.refund_key, cap)
        # Also with metering off, since open channels must still be claimed and refunded.
        authorizer = await database.write(lambda db: open_key(db, "channels"))
        escrow = Escrow(database, node, settles, settings.settle_seconds)
        has_deposits = bool(await database.rows(channel_rows.UNSPENT.limit(1)))
        by_channel = ChannelScheme(
            payee, authorizer, escrow, is_on=bool(settings.metered), has_deposits=has_deposits
        )
        yield Payments(database, replica, ledger, exact, by_channel, refunds)


def _log_recovery(text: str) -> None:
    log.warning("restored", reason=text)
