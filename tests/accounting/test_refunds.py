"""A refund that is due is sent by itself, once, to the wallet that paid."""

import asyncio
from contextlib import ExitStack

import pytest
from aiohttp import web
from eth_account import Account
from sqlalchemy import delete, select, update
from structlog.testing import capture_logs

from app.accounting import refunds as refunding
from app.payments.ledger import claims as ledger
from app.server import application, wiring
from app.settings import SettingsError, read_settings
from app.store.tables import claims, refunds
from harness.services import as_process, eventually, in_process, on_chain, sql, variables
from harness.wallets import PRICE
from tests.support import tokens
from tests.support.ledger import (
    claims_of,
    differences,
    first_claim,
    repeatable,
    states,
    status_and_code,
    unique_program,
)
from tests.support.messages import names

FLOAT = 10 * PRICE
SEND = "eth_sendRawTransaction"


@pytest.fixture(autouse=True)
def promptly(monkeypatch):
    monkeypatch.setattr(ledger, "CONFIRM_SECONDS", 0)
    monkeypatch.setattr(application, "_REFUND_SECONDS", 0.1)
    monkeypatch.setattr(refunding, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(refunding, "_FIRST_PAUSE", 0.1)


@pytest.fixture
def refund_wallet(own_chain):
    own_chain.mint((account := Account.create()).address, FLOAT)
    return account


@pytest.fixture
def start(start_service, own_chain, refund_wallet):
    return lambda **more: start_service(own_chain, **{"refund_key": refund_wallet.key.hex()} | more)


async def fail_three_times(service, runs):
    wallet, body, runs.to_fail = service.wallet(PRICE), unique_program(), 3
    payment = repeatable(wallet.pay())
    for _ in range(3):
        assert status_and_code(await service.execute(body, payment)) == (503, "our_failure")
    return wallet, lambda: service.execute(body, payment)


def refunded(service, wallet):
    return first_claim(service, wallet.address, lambda claim: claim.state == "refunded")


async def test_it_is_sent_once_shown_to_the_payer_and_audited(
    start, runs, database_url, refund_wallet
):
    service = await start(database_url=database_url)
    wallet, retry = await fail_three_times(service, runs)

    claim = await refunded(service, wallet)

    assert service.chain.balance(wallet.address) == PRICE
    assert service.chain.balance(refund_wallet.address) == FLOAT - PRICE
    assert claim.refund_tx in (await retry()).json()["message"]
    assert await differences(service) == []
    sql(service, update(claims).values(refund_tx=claim.tx))
    [difference] = await differences(service)
    assert names(difference, f"{claim.id} refunded")


async def test_a_facilitator_can_send_it(start, runs, facilitator):
    service = await start(facilitator_url=facilitator.url)
    wallet, _ = await fail_three_times(service, runs)

    await refunded(service, wallet)

    assert service.chain.balance(wallet.address) == PRICE
    assert f'"payTo":"{wallet.address}"' in facilitator.requests[-1].content.decode()


async def test_a_restored_ledger_does_not_send_it_again(start, runs, refund_wallet):
    service = await start()
    wallet, _ = await fail_three_times(service, runs)
    sent = await refunded(service, wallet)

    sql(service, delete(refunds))
    sql(service, update(claims).values(state="refund_due", refund_tx=None))

    assert (await refunded(service, wallet)).refund_tx == sent.refund_tx
    assert service.chain.balance(refund_wallet.address) == FLOAT - PRICE


async def test_past_the_daily_cap_it_is_listed_and_can_be_made_by_hand(start, runs):
    service = await start(refund_dollars_a_day=0.03)
    first, _ = await fail_three_times(service, runs)
    await refunded(service, first)

    with capture_logs() as logs:
        second, _ = await fail_three_times(service, runs)
        await eventually(lambda: "TOLLBOX_REFUND_DOLLARS_A_DAY" in str(logs))

    [due] = claims_of(service, second.address)
    assert f"refund due: {due.id}" in (await service.command("ledger")).stdout
    by_hand = tokens.send(service.chain, Account.create().address, second.address, PRICE)
    assert (await service.command("ledger", "refunded", due.id, by_hand)).returncode == 0
    assert service.chain.balance(second.address) == PRICE


@pytest.mark.slow
async def test_with_an_empty_float_it_waits_for_money(start, runs):
    empty = Account.create()
    service = await start(refund_key=empty.key.hex())
    with capture_logs() as logs:
        wallet, _ = await fail_three_times(service, runs)
        await eventually(
            lambda: f"insufficient_funds, from the refund wallet {empty.address}" in str(logs)
        )
    assert f"send USDC to {empty.address}" in (await service.command("doctor")).stdout

    service.chain.mint(empty.address, PRICE)

    await refunded(service, wallet)


@pytest.mark.slow
async def test_a_signed_refund_that_expires_unsent_can_be_made_by_hand(
    own_chain, isolation, facilitator, runs, refund_wallet, tmp_path, monkeypatch
):
    monkeypatch.setattr(refunding, "VALID_SECONDS", 4)
    given = on_chain(own_chain, tmp_path, facilitator_url=facilitator.url, pool_mib=0)
    async with in_process(own_chain, isolation, given) as service:
        wallet, _ = await fail_three_times(service, runs)
    facilitator.refuses()
    async with in_process(own_chain, isolation, given | {"refund_key": refund_wallet.key.hex()}):
        [(due,)] = await eventually(lambda: sql(service, select(refunds.c.claim)))
    assert (
        f"{due}, $0.02 from {wallet.address.lower()} (being sent)"
        in (await service.command("ledger")).stdout
    )

    async with in_process(own_chain, isolation, given):
        await eventually(lambda: own_chain.catch_up() or not sql(service, select(refunds)))

    by_hand = tokens.send(own_chain, Account.create().address, wallet.address, PRICE)
    assert (await service.command("ledger", "refunded", due, by_hand)).returncode == 0
    assert own_chain.balance(wallet.address) == PRICE


async def test_it_waits_until_the_payment_is_confirmed(start, runs, monkeypatch):
    service = await start()
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "CONFIRM_SECONDS", 600)
        unconfirmed, _ = await fail_three_times(service, runs)
    later, _ = await fail_three_times(service, runs)

    await refunded(service, later)

    assert states(service, unconfirmed.address) == ["refund_due"]


@pytest.mark.slow
@pytest.mark.parametrize("is_mined", [False, True], ids=["before the send", "after the send"])
async def test_it_is_sent_once_through_a_kill_and_a_change_of_key(
    own_chain, isolation, node, runs, refund_wallet, tmp_path, is_mined
):
    given = on_chain(own_chain, tmp_path / "data", rpc_url=node.url, pool_mib=0)
    async with in_process(own_chain, isolation, given) as service:
        wallet, _ = await fail_three_times(service, runs)
        claim = await first_claim(service, wallet.address, lambda claim: claim.check_at is None)
    own_chain.mint((other := Account.create()).address, FLOAT)

    async def kill(params):
        await eventually(lambda: servers)
        servers[0].kill()
        if is_mined:
            own_chain.ask(SEND, *params)
        return web.Response(status=502)

    def serve(account):
        return as_process(["serve"], given | {"refund_key": account.key.hex()}, tmp_path / "log")

    servers, node.before[SEND] = [], kill
    with ExitStack() as stack:
        servers.append(await asyncio.to_thread(stack.enter_context, serve(refund_wallet)))
        await eventually(lambda: servers[0].poll() is not None, 60)
        node.before.clear()
        assert sql(service, select(refunds.c.claim)) == [(claim.id,)]
        refused = await service.command("ledger", "refunded", claim.id, claim.tx)
        assert (refused.returncode, "refund wallet" in refused.stderr) == (1, True)
        await asyncio.to_thread(stack.enter_context, serve(other))
        await refunded(service, wallet)
        await asyncio.to_thread(stack.close)

    assert [own_chain.balance(each.address) for each in (wallet, other)] == [PRICE, FLOAT]
    assert await differences(service) == []


async def test_the_payees_key_is_refused(chain, tmp_path):
    payee = Account.create()
    given = on_chain(chain, tmp_path, pay_to=payee.address, refund_key=payee.key.hex())

    with pytest.raises(SettingsError, match=r"TOLLBOX_REFUND_KEY.*payee"):
        await wiring.payments(read_settings(variables(**given))).__aenter__()
