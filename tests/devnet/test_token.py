"""The test token refuses and allows what Circle's FiatTokenV2_2 does, in the same words."""

from pathlib import Path

import msgspec
import pytest
import vyper
from eth_account import Account
from eth_utils import to_hex as topic

from app.chain.rpc import ChainError
from app.devnet import anvil
from app.devnet.anvil import NETWORK
from harness.wallets import PRICE, Wallet
from tests.support import tokens
from tests.support.faults import own_chain
from tollbox.contract.x402.usdc import CANCELED, TRANSFER, USED
from tollbox.contract.x402.wire import Terms

__all__ = ["own_chain"]

ZERO = "0x" + "00" * 20
SPENT = "FiatTokenV2: authorization is used or canceled"
BLACKLISTED = "Blacklistable: account is blacklisted"
INVALID = "FiatTokenV2: invalid signature"
TERMS = "address,address,uint256,uint256,uint256,bytes32"


@pytest.fixture
def chain(own_chain):
    before = own_chain.ask("evm_snapshot")
    yield own_chain
    own_chain.ask("evm_revert", before)


@pytest.fixture
def wallet(chain):
    wallet = Wallet(Terms(NETWORK, Account.create().address))
    chain.mint(wallet.address, PRICE)
    return wallet


def fields(each):
    nonce = bytes.fromhex(each.nonce[2:])
    return each.payer, each.payee, each.value, each.valid_after, each.valid_before, nonce


def split(signature):
    return signature[64], signature[:32], signature[32:64]


def as_bytes(each, function="transfer"):
    return tokens.call(f"{function}WithAuthorization({TERMS},bytes)", *fields(each), each.signature)


def as_vrs(each, function="transfer"):
    name = f"{function}WithAuthorization({TERMS},uint8,bytes32,bytes32)"
    return tokens.call(name, *fields(each), *split(each.signature))


both_forms = pytest.mark.parametrize("form", [as_bytes, as_vrs])


def refusal(chain, data, sender=ZERO, block="pending", at=None):
    """The message that a call reverts with, or None."""
    call = {"from": sender, "to": NETWORK.usdc, "data": topic(data)}
    try:
        chain.ask("eth_call", call, block, {}, {"time": hex(at)} if at else {})
    except ChainError as error:
        return str(error).removeprefix("execution reverted: ")
    return None


@pytest.mark.parametrize("name", anvil.CONTRACTS)
def test_the_bytecode_is_that_of_the_source(name):
    folder = Path(anvil.__file__).parent
    source = (folder / f"{name}.vy").read_text()

    compiled = vyper.compile_code(source, output_formats=["bytecode_runtime"])["bytecode_runtime"]

    assert compiled == (folder / f"{name}.hex").read_text().strip()


@both_forms
def test_a_payment_logs_its_use_and_then_its_transfer_and_works_once(chain, wallet, form):
    data = form(wallet.authorize())

    receipt = chain.ask("eth_getTransactionReceipt", chain.send(data))

    assert [log["topics"][0] for log in receipt["logs"]] == [USED, TRANSFER]
    assert (chain.balance(wallet.address), chain.balance(wallet.terms.payee)) == (0, PRICE)
    assert refusal(chain, data) == SPENT
    assert refusal(chain, form(wallet.authorize())) == "ERC20: transfer amount exceeds balance"


@both_forms
def test_signatures_that_other_libraries_accept_are_refused(chain, wallet, form):
    def refusal_of(change):
        return refusal(chain, form(tokens.resigned(wallet.authorize(), change)))

    assert refusal_of(tokens.high_s) == "ECRecover: invalid signature 's' value"
    assert refusal_of(tokens.low_v) == "ECRecover: invalid signature 'v' value"
    assert refusal_of(lambda _: wallet.authorize().signature) == INVALID


@pytest.mark.parametrize("change", [lambda s: s[:64], lambda s: s + b"\x64\x92" * 16])
def test_a_compact_or_wrapped_signature_is_refused(chain, wallet, change):
    data = as_bytes(tokens.resigned(wallet.authorize(), change))

    assert refusal(chain, data) == "ECRecover: invalid signature length"


def test_both_ends_of_the_window_are_excluded(chain, wallet):
    start = 2**32
    data = as_bytes(wallet.authorize(valid_after=start, valid_before=start + 2))

    assert [refusal(chain, data, at=start + offset) for offset in range(3)] == [
        "FiatTokenV2: authorization is not yet valid",
        None,
        "FiatTokenV2: authorization is expired",
    ]


@pytest.mark.parametrize("is_split", [False, True])
def test_a_cancelled_authorization_looks_used(chain, wallet, is_split):
    authorization = wallet.authorize()
    data = tokens.cancellation(wallet, authorization)
    if is_split:
        name = "cancelAuthorization(address,bytes32,uint8,bytes32,bytes32)"
        data = tokens.call(name, wallet.address, fields(authorization)[-1], *split(data[-96:]))

    receipt = chain.ask("eth_getTransactionReceipt", chain.send(data))

    assert [log["topics"][0] for log in receipt["logs"]] == [CANCELED]
    assert refusal(chain, as_bytes(authorization)) == SPENT


def test_the_blacklist_stops_payer_and_payee_but_not_a_relayer(chain, wallet):
    relayer, data = Account.create().address, as_bytes(wallet.authorize())

    for account, message in (
        (wallet.address, BLACKLISTED),
        (wallet.terms.payee, BLACKLISTED),
        (relayer, None),
    ):
        chain.send(tokens.call("setBlacklisted(address,bool)", account, True))
        assert (refusal(chain, data, relayer), chain.balance(wallet.address)) == (message, PRICE)
        chain.send(tokens.call("setBlacklisted(address,bool)", account, False))


def test_neither_the_token_nor_zero_can_be_paid(chain, wallet):
    assert refusal(chain, as_bytes(wallet.authorize(payee=NETWORK.usdc))) == BLACKLISTED
    to_zero = as_bytes(wallet.authorize(payee=ZERO))
    assert refusal(chain, to_zero) == "ERC20: transfer to the zero address"


def test_a_pause_stops_payments_and_cancellations(chain, wallet):
    authorization = wallet.authorize()
    chain.send(tokens.call("setPaused(bool)", True))

    for data in (as_bytes(authorization), tokens.cancellation(wallet, authorization)):
        assert refusal(chain, data) == "Pausable: paused"


@pytest.mark.parametrize("value", [0, PRICE])
def test_paying_oneself_burns_the_nonce(chain, wallet, value):
    own = wallet.authorize(value, payee=wallet.address.lower())

    chain.send(as_bytes(own))

    assert chain.balance(wallet.address) == PRICE
    assert refusal(chain, as_bytes(wallet.authorize(nonce=own.nonce))) == SPENT


@both_forms
def test_a_payer_with_code_is_asked_and_its_key_is_not(chain, wallet, form):
    owner = Wallet(wallet.terms)
    by_key, by_owner = form(wallet.authorize()), form(owner.authorize(payer=wallet.address.lower()))

    for delegate, messages in (
        (tokens.mute_contract(chain), [INVALID, INVALID]),
        (tokens.smart_wallet(chain, owner.address), [INVALID, None]),
        (ZERO, [None, INVALID]),
    ):
        tokens.delegate(chain, wallet.account, delegate)
        assert [refusal(chain, by_key), refusal(chain, by_owner)] == messages


@both_forms
def test_receiving_has_its_own_signature_and_caller_but_the_same_nonces(chain, wallet, form):
    transfer, payee = wallet.authorize(), wallet.terms.payee
    names = ("from", "to", "value", "validAfter", "validBefore", "nonce")
    typed = dict(zip(names, zip(TERMS.split(","), fields(transfer), strict=True), strict=True))
    signature = tokens.typed_signature(wallet.account, "ReceiveWithAuthorization", **typed)
    data = form(msgspec.structs.replace(transfer, signature=signature), "receive")

    assert refusal(chain, data) == "FiatTokenV2: caller must be the payee"
    assert refusal(chain, form(transfer, "receive"), payee) == INVALID
    chain.send(data, sender=payee)
    assert (chain.balance(payee), refusal(chain, form(transfer))) == (PRICE, SPENT)
