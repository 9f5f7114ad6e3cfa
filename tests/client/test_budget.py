"""Whatever a server says, the wallet loses no more than the budget, and a refusal uses none."""

import secrets
from contextlib import suppress

import httpx
import pytest

from harness.channels import FUNDS, Payer, units
from harness.services import api_key, program
from harness.wallets import PRICE, decoded
from tests.client.threads import in_thread
from tollbox import Client, SpendCapError, TollboxError, UnfinishedError


@pytest.fixture(scope="module")
async def service(start_shared_service):
    """A metered run costs its whole price here."""
    return await start_shared_service(metered=True, metered_per_call=1)


@pytest.fixture
def wallet(service):
    return service.wallet()


@pytest.fixture
def lost(service, wallet):
    return lambda: FUNDS - service.chain.balance(wallet.address)


@pytest.fixture
def connect(service, wallet):
    return lambda **options: Client(service.url, wallet_key=wallet.account.key.hex(), **options)


@pytest.fixture
async def key(service):
    return api_key((await service.agent())[1])


def refusal(status, code):
    return lambda *_: httpx.Response(status, json={"code": code, "message": "No."})


def for_nothing(reply):
    receipt = {"payment-response": reply.headers["payment-response"]}
    return httpx.Response(200, json=reply.json() | {"charged": 0}, headers=receipt)


def lying(lie):
    """Takes each payment as a purchase of its own, and then lies about it."""

    def answer(request, forward):
        request.headers["Idempotency-Key"] = secrets.token_hex(16)
        return lie(reply) if (reply := forward()).status_code == 200 else reply

    return answer


def honestly(_request, forward):
    return forward()


def unanswered(_request, forward):
    forward()
    raise httpx.ReadError("lost")


LIES = {
    "charged 0": for_nothing,
    "refused": refusal(400, "invalid_request"),
    "sign anew": refusal(409, "fresh_payment_required"),
    "expired": refusal(402, "invalid_exact_evm_payload_authorization_valid_before"),
}


@pytest.mark.parametrize("lie", LIES)
@pytest.mark.parametrize(("channel", "budget"), [(False, 0.05), (True, 0.05), (True, 0.15)])
@in_thread
def test_a_lying_server_gets_no_more_than_the_budget(
    connect, lost, intercept, lie, channel, budget
):
    intercept(lying(LIES[lie]))

    with connect(budget=budget, channel=channel) as client:
        for _ in range(7):
            with suppress(TollboxError):
                client.run("true", "bash")

    assert lost() <= units(budget)
    assert lost() or budget < 0.10, "The least deposit was within the budget."


@pytest.mark.parametrize("channel", [False, True])
@in_thread
def test_what_is_spent_does_not_rest_on_the_servers_word(connect, intercept, channel):
    intercept(lying(for_nothing))

    with connect(channel=channel) as client:
        client.run("true", "bash")

    assert units(client.spent) == PRICE


@pytest.mark.parametrize(
    "buy", [lambda it: it.buy_key("mine"), lambda it: it.buy_workspace("basic")], ids=["key", "box"]
)
@in_thread
def test_every_kind_of_purchase_counts(connect, lost, intercept, buy):
    intercept(lying(LIES["sign anew"]))

    with connect(budget=0.10) as client:
        for _ in range(2):
            with pytest.raises(TollboxError):
                buy(client)

    assert 0 < lost() <= 100_000


@pytest.fixture
async def depositor(service):
    """The key of a wallet that has $0.50 in its channel, and has made one call."""
    payer = await Payer.of(service)
    (await payer.run(program("1"), deposit=500_000)).raise_for_status()
    return payer.account.key.hex()


@in_thread
def test_vouchers_on_an_earlier_clients_deposit_count(service, depositor, intercept):
    signed = []

    def note(request, forward):
        payload = decoded(request.headers["payment-signature"])["payload"]
        signed.append(int(payload["voucher"]["maxClaimableAmount"]))
        return lying(for_nothing)(request, forward)

    intercept(note)
    with Client(service.url, wallet_key=depositor, channel=True, budget=0.10) as client:
        for _ in range(7):
            with suppress(SpendCapError):
                client.run("true", "bash")

    assert PRICE < max(signed) - PRICE <= 100_000


@pytest.mark.parametrize("payer", ["exact", "channel", "key"])
@in_thread
def test_503s_use_none_of_the_budget(connect, intercept, key, payer):
    options = {"channel": payer == "channel", "api_key": key if payer == "key" else None}
    with connect(budget=0.10, **options) as client:
        intercept(refusal(503, "busy"))
        for number in range(6):
            with pytest.raises(UnfinishedError):
                client.run(f"echo {number}", "bash")
        spent_on_refusals = client.spent
        intercept(honestly)
        outputs = [client.run(f"echo {number}", "bash").output for number in range(5)]
        with pytest.raises(SpendCapError):
            client.run("true", "bash")

    assert (spent_on_refusals, "".join(outputs), client.spent) == (0, "0\n1\n2\n3\n4\n", 0.10)


@pytest.mark.parametrize("by_key", [False, True])
@in_thread
def test_a_paid_result_is_collected_when_the_budget_is_spent(connect, intercept, key, by_key):
    with connect(budget=0.04, api_key=key if by_key else None) as client:
        intercept(unanswered)
        with pytest.raises(UnfinishedError) as unfinished:
            client.run("echo 1", "bash")
        intercept(honestly)
        second = client.run("echo 2", "bash")
        first = client.run("echo 1", "bash", idempotency_key=unfinished.value.idempotency_key)

    assert (first.output, second.output, client.spent) == ("1\n", "2\n", 0.04)


@in_thread
def test_a_channel_deposits_again_after_a_deposit_whose_answer_was_lost(connect, lost, intercept):
    with connect(channel=True, budget=0.20) as client:
        intercept(unanswered)
        with pytest.raises(UnfinishedError):
            client.run("true", "bash")
        intercept(honestly)
        outputs = [client.run(f"echo {number}", "bash").output for number in range(5)]

    assert ("".join(outputs), lost()) == ("0\n1\n2\n3\n4\n", 200_000)


@in_thread
def test_a_lost_key_is_recovered_with_a_signature_that_moves_nothing(connect, lost, intercept):
    values = []

    def lose_the_first(request, forward):
        signed = decoded(request.headers["payment-signature"])["payload"]["authorization"]
        values.append((signed["nonce"], int(signed["value"])))
        return (unanswered if len(values) == 1 else honestly)(request, forward)

    intercept(lose_the_first)
    with connect(budget=0.25) as client:
        key = client.buy_key("mine", 0.25)

    assert (key.balance, lost(), sum(dict(values).values())) == (0.25, 250_000, 250_000)


@in_thread
def test_a_withdrawal_is_retried_under_one_idempotency_key(connect, intercept, key):
    sent = []

    def answer(request, _forward):
        sent.append(request.headers.get("idempotency-key"))
        if len(sent) == 1:
            raise httpx.ReadError("lost")
        return httpx.Response(200, json={"refunds": [], "balance": 0})

    intercept(answer)
    with connect(api_key=key) as client:
        client.withdraw(1)
        client.withdraw(1)
        client.withdraw(1, idempotency_key="mine")

    assert sent[0] == sent[1] != sent[2]
    assert sent[3] == "mine"
