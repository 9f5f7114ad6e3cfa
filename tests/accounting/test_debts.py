"""Money that reaches us is delivered or owed, and the operator can settle what is owed."""

import pytest
from eth_account import Account
from sqlalchemy import update

from app.accounting import refunds
from app.payments.ledger import claims as ledger
from app.server import application
from app.store.tables import accounts
from harness.channels import DEPOSIT, Payer
from harness.services import eventually, sql
from harness.wallets import PRICE
from tests.support.ledger import (
    balance,
    claims_of,
    differences,
    first_claim,
    keyed,
    states,
    status_and_code,
    unique_program,
)
from tests.support.tokens import send

DIME = 100_000


@pytest.fixture(scope="module", autouse=True)
def promptly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger, "CONFIRM_SECONDS", 0)
        patch.setattr(application, "_REFUND_SECONDS", 0.1)
        patch.setattr(application, "_SCAN_SECONDS", 0.2)
        yield


@pytest.fixture
def start(start_service, own_chain):
    async def start(funds=100 * DIME, **settings):
        own_chain.mint((wallet := Account.create()).address, funds)
        return await start_service(own_chain, **{"refund_key": wallet.key.hex()} | settings)

    return start


async def bought_key(service, wallet, amount):
    body = {"name": "a", "amount": amount / 10**6}
    agent = (await service.http.post("/api/agents", json=body, headers=wallet.pay(amount))).json()
    await first_claim(service, wallet.address, lambda claim: claim.check_at is None)
    return agent["agentId"], {"Authorization": f"Bearer {agent['apiKey']}"}


async def withdraw(service, headers, **body):
    return await service.http.post("/api/agents/me/withdraw", json=body, headers=headers)


def paid_back(service, wallet, amount):
    return eventually(lambda: service.chain.balance(wallet.address) == amount)


async def test_work_that_was_never_done_becomes_a_refund(start, runs):
    service = await start(result_hours=0.0002)
    wallet, runs.to_fail = service.wallet(PRICE), 1
    assert (await service.execute(unique_program(), wallet.pay())).status_code == 503

    await paid_back(service, wallet, PRICE)

    await first_claim(service, wallet.address, lambda claim: claim.state == "refunded")
    assert await differences(service) == []


async def test_money_that_bought_nothing_is_listed_until_it_is_refunded_or_closed(start):
    service = await start()
    await service.execute(unique_program(), service.wallet().pay())
    lost, gift = service.wallet(PRICE), service.wallet(0)
    tx = service.chain.send(lost.authorize().calldata())
    send(service.chain, gift.address, service.terms.payee, DIME)

    def are_noticed():
        service.chain.ask("anvil_mine", 5)
        return states(service, lost.address) + states(service, gift.address) == ["unexplained"] * 2

    await eventually(are_noticed, 90)
    [given] = claims_of(service, gift.address)
    assert f"unexplained: {given.id}, $0.10" in (await service.command("ledger")).stdout
    assert (await service.command("ledger", "refund", tx)).returncode == 0
    assert (await service.command("ledger", "close", given.id)).returncode == 0

    await paid_back(service, lost, PRICE)
    assert (await differences(service), service.chain.balance(gift.address)) == ([], 0)


async def test_the_operator_can_refund_an_ordinary_payment_once(start):
    service = await start()
    wallet, buyer = service.wallet(PRICE), service.wallet(2 * DIME)
    (_, key), (_, unused) = [await bought_key(service, buyer, DIME) for _ in "12"]
    run, by_credit = [
        (await service.execute(unique_program(), each)).json()["executionId"]
        for each in (wallet.pay(), key)
    ]
    partly_spent, whole = (each.id for each in claims_of(service, buyer.address))

    async def refund(*names):
        return (await service.command("ledger", "refund", *names)).returncode

    assert (await refund(partly_spent), await balance(service, key)) == (1, 0.08)
    assert await refund(run, by_credit, whole) == 0
    assert await refund(run) == 1

    await paid_back(service, wallet, PRICE)
    await paid_back(service, buyer, DIME)
    assert [await balance(service, each) for each in (key, unused)] == [0.1, 0]
    assert await differences(service) == []


async def test_a_refund_by_hand_is_believed_only_if_the_chain_shows_it(start, runs):
    service = await start(refund_key=None)
    wallet, operator = service.wallet(), Account.create().address
    for _ in range(2):
        await service.execute(unique_program(), wallet.pay())
    first, second = claims_of(service, wallet.address)
    await service.command("ledger", "refund", first.id, second.id)

    async def note(claim, tx):
        return (await service.command("ledger", "refunded", claim.id, tx)).returncode

    too_little = send(service.chain, operator, wallet.address, PRICE - 1)
    its_own = send(service.chain, wallet.address, wallet.address, PRICE)
    for tx in ("0x" + "ab" * 32, first.tx, too_little, its_own):
        assert await note(first, tx) == 1
    real = send(service.chain, operator, wallet.address, PRICE)

    assert [await note(claim, real) for claim in (first, second)] == [0, 1]
    assert states(service, wallet.address) == ["refunded", "refund_due"]
    assert await differences(service) == []


async def test_a_closed_finding_stays_closed_until_it_changes(start):
    service = await start()
    agent_id, _ = await service.agent(funds=DIME)
    sql(service, update(accounts).values(balance=1))
    audit = await service.command("ledger", "audit")
    finding = audit.stdout.split()[-1]

    assert (audit.returncode, agent_id in audit.stdout) == (1, True)
    assert (await service.command("ledger", "close", "mistyped")).returncode == 1
    assert (await service.command("ledger", "close", finding)).returncode == 0
    assert await differences(service) == []
    sql(service, update(accounts).values(balance=2))
    assert len(await differences(service)) == 1


@pytest.mark.parametrize(
    ("settings", "can_be_had"),
    [({"refund_key": None}, 0), ({"refund_dollars_a_day": 0.3}, 0.3), ({"funds": 2 * DIME}, 0.2)],
    ids=["no refund wallet", "the daily cap", "a small float"],
)
async def test_credit_is_taken_only_for_money_that_will_be_sent(start, settings, can_be_had):
    service = await start(**settings)
    _, key = await bought_key(service, wallet := service.wallet(5 * DIME), 5 * DIME)

    refused = await withdraw(service, key)

    assert (status_and_code(refused), await balance(service, key)) == (
        (409, "cannot_withdraw"),
        0.5,
    )
    assert refused.json()["withdrawable"] == can_be_had
    if can_be_had:
        assert (await withdraw(service, key, amount=can_be_had)).status_code == 200
        assert (await withdraw(service, key, amount=0.1)).json()["withdrawable"] == 0
        await paid_back(service, wallet, round(can_be_had * 10**6))


async def test_a_withdrawal_is_made_once_for_its_key(start, database_url):
    service = await start(database_url=database_url)
    _, key = await bought_key(service, wallet := service.wallet(6 * DIME), 5 * DIME)

    first, again = [await withdraw(service, keyed(key), amount=0.1) for _ in range(2)]

    assert first.json() == again.json() == first.json() | {"balance": 0.4}
    assert status_and_code(await withdraw(service, keyed(key), amount=0.2)) == (409, "key_reused")
    assert (await service.execute(unique_program(), keyed(wallet.pay()))).status_code == 200


async def test_a_revoked_key_gets_back_what_it_paid_for(start):
    service = await start()
    agent_id, key = await bought_key(service, wallet := service.wallet(DIME), DIME)
    await service.execute(unique_program(), key)

    await service.command("agents", "revoke", agent_id)

    await paid_back(service, wallet, DIME - PRICE)


async def test_a_revoked_key_whose_answer_was_lost_is_refunded_once(start):
    service = await start()
    agent_id, _ = await bought_key(service, wallet := service.wallet(DIME), DIME)
    await first_claim(service, wallet.address, lambda claim: claim.delivered_at)
    sql(service, update(ledger.claims).values(delivered_at=None, attended_by=None))
    await service.command("agents", "revoke", agent_id)
    await paid_back(service, wallet, DIME)

    await bought_key(service, wallet, DIME)

    assert states(service, wallet.address) == ["paid", "refunded", "paid"]


async def test_a_call_by_channel_is_not_refunded_to_a_key_that_only_signs(start):
    service = await start(metered=True)
    payer, signer = await Payer.of(service), Account.create()
    config = payer.terms.config(payer.address, signer.address, f"0x{0:064x}")
    paying = payer.pay(deposit=DEPOSIT, signer=signer, config=config)
    run = (await service.execute(unique_program(), paying)).json()

    refused = await service.command("ledger", "refund", run["executionId"])

    assert (refused.returncode, states(service, signer.address)) == (1, ["paid"])


async def test_a_refund_that_a_reorg_drops_is_sent_again(start, facilitator, monkeypatch):
    monkeypatch.setattr(refunds, "CONFIRM_SECONDS", 600)
    service = await start(facilitator_url=facilitator.url)
    _, key = await bought_key(service, wallet := service.wallet(DIME), DIME)
    before = service.chain.ask("evm_snapshot")
    await withdraw(service, key)
    await eventually(lambda: states(service, wallet.address) == ["paid", "refunded"])

    service.chain.ask("evm_revert", before)
    sql(service, update(refunds.refunds).values(try_at=0))

    await paid_back(service, wallet, DIME)


async def test_credit_goes_with_a_payment_that_a_reorg_takes_back(start, facilitator, monkeypatch):
    monkeypatch.setattr(ledger, "CONFIRM_SECONDS", 600)
    service = await start(facilitator_url=facilitator.url)
    (_, key), wallet = await service.agent(funds=0), service.wallet()
    before, paying = service.chain.ask("evm_snapshot"), wallet.authorize(DIME)
    await service.http.post("/api/agents/topup", json={}, headers=key | wallet.header(paying))
    await first_claim(service, wallet.address, lambda claim: claim.delivered_at)

    service.chain.ask("evm_revert", before)
    elsewhere = wallet.authorize(DIME, nonce=paying.nonce, payee=wallet.address.lower())
    service.chain.send(elsewhere.calldata())
    sql(service, update(ledger.claims).values(check_at=0))

    await first_claim(service, wallet.address, lambda claim: claim.state == "lost")
    assert await balance(service, key) == 0
