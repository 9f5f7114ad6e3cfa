"""What a wallet can ask without paying: its balance, and whatever it signs for."""

import re
import time

from eth_account.messages import defunct_hash_message
from eth_utils.address import to_checksum_address
from litestar import Router, get
from litestar.params import FromPath
from msgspec import Struct, field

from app.agents.credit_routes import TOPIC
from app.chain.rpc import errors_as_503
from app.concurrency import RateLimiter
from app.web.bodies import Incoming
from app.web.injection import Given, provide
from app.web.operations import Operation
from app.web.paywall import Paywall
from tollbox.contract.errors import InvalidError, TooManyError, UnauthorizedError
from tollbox.contract.money import UNITS_PER_DOLLAR
from tollbox.contract.wallets import MOST_SECONDS, WalletStatus, text_to_sign
from tollbox.contract.x402.typed_data import signer_of

_SIGNED = re.compile(r"wallet (0x[0-9a-f]{40}) ([0-9]{1,12}) 0x([0-9a-f]{130})")
_READ = Operation(TOPIC, "readWallet", "Read a wallet's balance", WalletStatus, errors=(400, 429))


class Balances(Struct, frozen=True):
    """Each costs a request to the node, whose allowance payments need."""

    paywall: Paywall
    has_faucet: bool
    by_source: RateLimiter = field(default_factory=lambda: RateLimiter(20, 0.5))
    in_all: RateLimiter = field(default_factory=lambda: RateLimiter(40, 2))


@get("/api/wallets/{address:str}", operation=_READ)
async def read_wallet(
    request: Incoming, address: FromPath[str], balances: Given[Balances]
) -> WalletStatus:
    if not re.fullmatch("0x[0-9a-f]{40}", address := address.lower()):
        raise InvalidError("invalid_request", "address must be 0x and 40 hex digits.")
    paywall = balances.paywall
    if not (balances.by_source.take(paywall.source_of(request)) and balances.in_all.take("")):
        raise TooManyError("busy", "Balances are read too often: try again in a few seconds.")
    with errors_as_503():
        held = await paywall.exact.chain.balance(address) / UNITS_PER_DOLLAR
    network = paywall.exact.terms.network.name
    return WalletStatus(to_checksum_address(address), network, held, balances.has_faucet)


def signing_wallet(request: Incoming, url: str) -> str | None:
    """The wallet of `Authorization: Wallet ADDRESS UNTIL SIGNATURE`, in lower case. `url` is ours.
    None for any other kind of header. Raises UnauthorizedError."""
    if not (header := request.headers.get("authorization", "").lower()).startswith("wallet "):
        return None
    if (found := _SIGNED.fullmatch(header)) and 0 < int(found[2]) - time.time() <= MOST_SECONDS:
        text = text_to_sign(request.method, url + request.scope["path"], int(found[2]))
        if signer_of(defunct_hash_message(text=text), bytes.fromhex(found[3])) == found[1]:
            return found[1]
    message = f"The wallet must sign for {url}, and for the next {MOST_SECONDS} seconds at most."
    raise UnauthorizedError("invalid_signature", message)


def router(paywall: Paywall, *, has_faucet: bool) -> Router:
    given = provide(balances=Balances(paywall, has_faucet))
    return Router("/", route_handlers=[read_wallet], dependencies=given)
