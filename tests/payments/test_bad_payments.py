"""A payment that is not right runs nothing and moves no money."""

import base64
import time

import msgspec
import pytest
from eth_account import Account
from hypothesis import given
from hypothesis import strategies as st

from harness.wallets import PRICE, Wallet, decoded
from tests.support import tokens
from tests.support.ledger import claims_of, status_and_code, unique_program
from tollbox import payer
from tollbox.contract.errors import InvalidError
from tollbox.contract.x402.networks import NETWORKS
from tollbox.contract.x402.wire import Terms, read_payload, to_header

SIGNATURE = "invalid_exact_evm_payload_signature"
VALUE = "invalid_exact_evm_payload_authorization_value_mismatch"
BEFORE = "invalid_exact_evm_payload_authorization_valid_before"
AFTER = "invalid_exact_evm_payload_authorization_valid_after"
USED = "invalid_exact_evm_nonce_already_used"


def tampered(change):
    return lambda wallet, _: tokens.resigned(wallet.authorize(), change)


def signed_with(**changes):
    return lambda wallet, _: wallet.authorize(**changes)


def seconds_off(field, seconds):
    return lambda wallet, _: wallet.authorize(**{field: int(time.time()) + seconds})


def by_a_stranger(wallet, _):
    return payer.sign(Account.create(), wallet.terms, wallet.authorize())


def raised_after_signing(wallet, _):
    return msgspec.structs.replace(wallet.authorize(1), value=PRICE)


def for_mainnet(wallet, _):
    mainnet = Terms(NETWORKS["base"], wallet.terms.payee)
    return payer.sign(wallet.account, mainnet, wallet.authorize())


def after(act):
    def make(wallet, chain):
        authorization = wallet.authorize()
        act(chain, wallet, authorization)
        return authorization

    return make


def blacklist(chain, wallet, _):
    chain.send(tokens.call("setBlacklisted(address,bool)", wallet.address, True))


BAD = {
    "forged": (by_a_stranger, SIGNATURE),
    "altered": (raised_after_signing, SIGNATURE),
    "high s": (tampered(tokens.high_s), SIGNATURE),
    "v of 0 or 1": (tampered(tokens.low_v), SIGNATURE),
    "64 bytes": (tampered(lambda signature: signature[:64]), SIGNATURE),
    "r of zero": (tampered(lambda signature: bytes(32) + signature[32:]), SIGNATURE),
    "r off the curve": (tampered(lambda signature: b"\xff" * 32 + signature[32:]), SIGNATURE),
    "wrong chain": (for_mainnet, SIGNATURE),
    "precompile as payer": (signed_with(payer=f"0x{4:040x}"), SIGNATURE),
    "underpaid": (signed_with(price=PRICE - 1), VALUE),
    "overpaid": (signed_with(price=PRICE + 1), VALUE),
    "expired": (seconds_off("valid_before", -1), BEFORE),
    "about to expire": (seconds_off("valid_before", 3), BEFORE),
    "valid for ever": (signed_with(valid_before=10**76), BEFORE),
    "not yet valid": (seconds_off("valid_after", 100), AFTER),
    "wrong payee": (
        signed_with(payee="0x" + "12" * 20),
        "invalid_exact_evm_payload_recipient_mismatch",
    ),
    "unfunded": (after(lambda chain, w, _: tokens.drain(chain, w.address)), "insufficient_funds"),
    "cancelled": (after(lambda chain, w, a: chain.send(tokens.cancellation(w, a))), USED),
    "blacklisted": (after(blacklist), "invalid_exact_evm_transaction_simulation_failed"),
}


@pytest.mark.parametrize(("make", "reason"), BAD.values(), ids=BAD)
async def test_a_bad_payment_runs_nothing_and_moves_no_money(service, runs, make, reason):
    wallet = service.wallet()
    authorization = make(wallet, service.chain)
    before = service.revenue()

    for version in (1, 2):
        reply = await service.execute(unique_program(), wallet.header(authorization, version))
        assert status_and_code(reply) == (402, reason)
        assert (
            reply.json()["error"] == decoded(reply.headers["payment-required"])["error"] == reason
        )

    assert (runs.started, service.revenue(), claims_of(service, wallet.address)) == (0, before, [])


@pytest.mark.parametrize(
    ("claimed", "reason"),
    [({"network": "eip155:8453"}, "invalid_network"), ({"scheme": "upto"}, "unsupported_scheme")],
)
async def test_another_network_or_scheme_is_refused(service, runs, claimed, reason):
    payment = decoded(service.wallet().pay()["PAYMENT-SIGNATURE"])
    payment["accepted"] |= claimed

    reply = await service.execute(unique_program(), {"PAYMENT-SIGNATURE": to_header(payment)})

    assert (status_and_code(reply), runs.started) == ((402, reason), 0)


def with_terms(payment, **changes):
    payment["payload"]["authorization"] |= changes
    return to_header(payment)


MALFORMED = {
    "not base64": lambda _: "%%%",
    "not ASCII": lambda _: "é".encode(),
    "not JSON": lambda _: base64.b64encode(b"\xff{"),
    "a list": lambda _: to_header([]),
    "deeply nested": lambda _: base64.b64encode(b"[" * 24_500),
    "too long": lambda _: "A" * 40_000,
    "version 3": lambda payment: to_header(payment | {"x402Version": 3}),
    "no payload": lambda payment: to_header(payment | {"payload": None}),
    "short nonce": lambda payment: with_terms(payment, nonce="0x01"),
    "negative value": lambda payment: with_terms(payment, value="-20000"),
    "78 digits": lambda payment: with_terms(payment, validAfter="9" * 78),
    "a number past 256 bits": lambda payment: with_terms(payment, validAfter=2**256),
    "a name as payer": lambda payment: with_terms(payment, **{"from": "alice.eth"}),
}


@pytest.mark.parametrize("make", MALFORMED.values(), ids=MALFORMED)
async def test_a_malformed_header_gets_400(service, runs, make):
    header = make(decoded(service.wallet().pay()["PAYMENT-SIGNATURE"]))

    reply = await service.execute(unique_program(), {"PAYMENT-SIGNATURE": header})

    assert (status_and_code(reply), runs.started) == ((400, "invalid_payload"), 0)


@given(
    st.sampled_from(["from", "to", "value", "validAfter", "validBefore", "nonce"]),
    st.none() | st.text() | st.floats() | st.integers() | st.integers(2**255, 2**257),
)
def test_whatever_is_read_as_a_payment_can_be_checked(field, value):
    terms = Terms(NETWORKS["base"], "0x" + "12" * 20)
    wallet = Wallet(terms)
    authorization = wallet.authorize()
    payment = decoded(wallet.header(authorization)["PAYMENT-SIGNATURE"])
    payment["payload"]["authorization"][field] = value
    try:
        read = read_payload(payment).authorization
    except InvalidError:
        return
    assert read.is_signed_by_key(terms.network) == (read == authorization)


@pytest.mark.parametrize("body", [{}, {"code": "1"}, unique_program() | {"tier": "gold"}])
async def test_an_invalid_body_leaves_its_payment_unspent(service, body):
    payment = service.wallet().pay()

    assert (await service.execute(body, payment)).status_code == 400
    assert (await service.execute(unique_program(), payment)).status_code == 200
