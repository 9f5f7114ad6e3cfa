"""Makes each part from the settings. Raises SettingsError, StoreError or SandboxError."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from eth_utils.address import is_checksum_address, to_checksum_address
from sqlalchemy import select

from app.executions.engine import Engine
from app.payments.chain import Chain
from app.payments.claim import CREDIT
from app.payments.facilitator import CoinbaseAuth, Facilitator
from app.payments.ledger import Ledger
from app.payments.networks import NETWORKS
from app.payments.rail import Rail
from app.payments.relayer import Relayer
from app.payments.settlement import Settler
from app.payments.wire import Terms
from app.sandbox.capacity import Capacity, machine_slots
from app.sandbox.choice import Isolation, choose
from app.sandbox.pool import Pool
from app.sandbox.runtime import Packages
from app.sandbox.tiers import MIB, TIERS
from app.settings import Settings, SettingsError
from app.store.database import Database
from app.store.replica import Replica
from app.store.tables import claims


def isolation(settings: Settings, *, for_strangers: bool) -> Isolation:
    # Whoever names a runtime such as gVisor must not get less without a word.
    if settings.docker_runtime and settings.backend == "native":
        raise SettingsError("TOLLBOX_DOCKER_RUNTIME needs TOLLBOX_BACKEND=docker.")
    wanted = "docker" if settings.docker_runtime else settings.backend
    return Isolation(
        *choose(wanted, for_strangers=for_strangers),
        settings.runtime_dir,
        Packages.read(settings.packages_file),
        settings.docker_base_image,
        settings.docker_runtime,
    )


def capacity(settings: Settings) -> Capacity:
    for name in ("prices", "workspace_prices"):
        if unknown := getattr(settings, name).by_tier.keys() - TIERS.keys():
            raise SettingsError(
                f"TOLLBOX_{name.upper()} names {min(unknown)}; the tiers are {', '.join(TIERS)}."
            )
    total = settings.slots or machine_slots(settings.pool_mib * MIB)
    return Capacity(total, settings.queue, settings.queue_per_payer, settings.queue_seconds)


@asynccontextmanager
async def engine(settings: Settings, walls: Isolation) -> AsyncIterator[Engine]:
    room = capacity(settings)
    with walls.open() as backend:
        async with Pool(backend, settings.pool_mib * MIB) as pool:
            yield Engine(pool, room)


def terms(settings: Settings) -> Terms:
    payee, network = settings.pay_to, NETWORKS[settings.network]
    if payee is None:
        raise SettingsError("TOLLBOX_PAY_TO is not set: give the address that is to be paid.")
    if payee[2:] not in (payee[2:].lower(), payee[2:].upper()) and not is_checksum_address(payee):
        raise SettingsError("TOLLBOX_PAY_TO fails its checksum: copy the address again.")
    if int(payee, 16) in (0, int(network.usdc, 16)):
        raise SettingsError("TOLLBOX_PAY_TO must be your wallet, not zero or the token's address.")
    return Terms(network, to_checksum_address(payee))


def chain(settings: Settings) -> Chain:
    if settings.rpc_url is None:
        raise SettingsError(f"TOLLBOX_RPC_URL is not set: give a node of {settings.network}.")
    return Chain(settings.rpc_url, NETWORKS[settings.network], settings.relayer_gas_limit)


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
    return Facilitator(settings.facilitator_url, payee, settings.settle_seconds, auth)


async def check_network(settings: Settings, database: Database) -> None:
    """Or credit that was bought with test USDC would pay for real calls."""
    others = claims.c.network.not_in((CREDIT, NETWORKS[settings.network].caip2))
    if await database.rows(select(claims.c.id).where(others).limit(1)):
        raise SettingsError(
            f"this ledger has payments from a network other than {settings.network}: give it a "
            "new TOLLBOX_DATA_DIR, and a new database if TOLLBOX_DATABASE_URL is set"
        )


@asynccontextmanager
async def rail(settings: Settings) -> AsyncIterator[Rail]:
    """The money side: the database, this replica's place in it, the chain and the settler."""
    payee, node = terms(settings), chain(settings)
    async with AsyncExitStack() as stack:
        database = stack.enter_context(Database(settings.database_url, settings.data_dir))
        await check_network(settings, database)
        replica = Replica(database, settings.data_dir, settings.private_url)
        settles = settler(settings, node, database)
        if isinstance(settles, Relayer):
            replica.insist_on(settles.name, settles.in_use)
        for part in (replica.joined(), node, settles):
            await stack.enter_async_context(part)
        ledger = Ledger(database, replica, settings.result_hours * 3600)
        yield Rail(payee, node, settles, ledger, settings.settle_seconds)
