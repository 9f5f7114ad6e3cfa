"""Paying by channel: deposits, vouchers, retries, claims and refunds, on a real chain."""

import asyncio

import pytest
from eth_account import Account
from msgspec.structs import replace
from sqlalchemy import update
from x402.http.clients import x402HttpxClient

from app.payments.channel import collector
from app.store.tables import channels
from harness.channels import DEPOSIT, FUNDS, Payer, stock_client, units
from harness.services import eventually, sql
from harness.wallets import PRICE, decoded
from tests.support import mcp
from tests.support.ledger import (
    abandon,
    claims_of,
    differences,
    keyed,
    run_of,
    states,
    status_and_code,
    unique_program,
)
from tollbox import Client
from tollbox.contract.x402.channel import ERROR

MISMATCH = f"{ERROR}cumulative_amount_mismatch"


@pytest.fixture(scope="module")
async def service(start_shared_service, shared_database_url):
    given = {"database_url": shared_database_url, "metrics_token": "token"}
    started = await start_shared_service(metered=True, slots=8, **given)
    yield started
    assert await differences(started) == []


@pytest.fixture
async def payer(service):
    """Has deposited, and has made one call."""
    made = await Payer.of(service)
    await made.run(unique_program(), deposit=DEPOSIT)
    return made


def receipt(reply):
    return decoded(reply.headers["payment-response"])


def correction(reply):
    assert status_and_code(reply) == (402, MISMATCH)
    return decoded(reply.headers["payment-required"])["accepts"][1]["extra"]


async def test_channels_are_offered_after_exact_and_only_for_runs(service):
    run, key = [await service.http.get(path) for path in ("/api/execute", "/api/agents")]
    payer = await Payer.of(service)

    offered = [decoded(it.headers["payment-required"])["accepts"] for it in (run, key)]
    assert [[each["scheme"] for each in it] for it in offered] == [
        ["exact", "batch-settlement"],
        ["exact"],
    ]
    assert [each["scheme"] for each in run.json()["accepts"]] == ["exact"]
    refused = await service.http.post("/api/agents", json={"name": "a"}, headers=payer.pay())
    assert status_and_code(refused) == (402, "unsupported_scheme")


async def test_with_metering_off_there_are_no_channels(service, start_service):
    plain, payer = await start_service(), await Payer.of(service)

    reply = await plain.execute(unique_program(), payer.pay(deposit=DEPOSIT))

    assert status_and_code(reply) == (402, "unsupported_scheme")
    assert len(decoded(reply.headers["payment-required"])["accepts"]) == 1


async def test_the_rest_comes_back_after_metering_is_switched_off(start_service, tmp_path):
    metered = await start_service(metered=True)
    payer = await Payer.of(metered)
    await payer.run(unique_program(), deposit=DEPOSIT)
    await metered.command("backup", tmp_path / "copy")
    await metered.command("restore", tmp_path / "copy", "--data-dir", tmp_path)
    plain = await start_service(data_dir=tmp_path, pay_to=metered.terms.payee)

    refused = await plain.execute(unique_program(), payer.pay())
    with Client(plain.url, wallet_key=payer.account.key.hex(), channel=True) as client:
        refund = await asyncio.to_thread(client.refund_channel)

    assert status_and_code(refused) == (402, "unsupported_scheme")
    assert len(decoded(refused.headers["payment-required"])["accepts"]) == 1
    assert units(refund) == DEPOSIT - payer.charged


async def test_one_deposit_pays_for_many_calls_and_the_rest_comes_back(service):
    payer, before = await Payer.of(service), service.revenue()

    first = await payer.run(unique_program(), deposit=DEPOSIT)
    sent = service.chain.ask("eth_getTransactionCount", relayer(service), "latest")
    later = [await payer.run(unique_program()) for _ in range(10)]

    assert service.chain.ask("eth_getTransactionCount", relayer(service), "latest") == sent
    charges = [units(each.json()["charged"]) for each in (first, *later)]
    assert [int(receipt(each)["extra"]["chargedAmount"]) for each in (first, *later)] == charges
    assert 1100 < payer.charged == sum(charges) < 2000
    assert (receipt(first)["amount"], len(receipt(first)["transaction"])) == (str(DEPOSIT), 66)
    assert (receipt(later[0])["amount"], receipt(later[0])["transaction"]) == ("", "")

    refund = receipt(await payer.refund())

    assert int(refund["amount"]) == DEPOSIT - payer.charged
    assert service.chain.balance(payer.address) == FUNDS - payer.charged
    await eventually(lambda: service.revenue() - before == payer.charged)
    assert status_and_code(await payer.refund()) == (402, f"{ERROR}refund_no_balance")
    await payer.run(unique_program(), deposit=DEPOSIT)


def relayer(service):
    return Account.from_key(service.settings.relayer_key).address


async def test_part_of_the_rest_can_come_back_and_cannot_then_be_spent(service, payer):
    assert status_and_code(await payer.refund(0)) == (402, f"{ERROR}refund_amount_invalid")

    assert receipt(await payer.refund(DEPOSIT - PRICE))["amount"] == str(DEPOSIT - PRICE)

    assert payer.on_chain() == (PRICE, payer.charged)
    reply = await service.execute(unique_program(), payer.pay())
    assert correction(reply)["channelState"]["balance"] == str(PRICE)


async def test_a_stock_client_that_missed_its_refund_deposits_again(service):
    payer = await Payer.of(service)
    client, _ = stock_client(payer.account, service.chain)
    async with x402HttpxClient(client, base_url=service.url, timeout=60, trust_env=False) as http:
        first = await http.post("/api/execute", json=unique_program())
        payer.charged = units(first.json()["charged"])
        assert (await payer.refund()).status_code == 200

        second = await http.post("/api/execute", json=unique_program())

    assert (second.status_code, receipt(second)["amount"]) == (200, str(DEPOSIT))


async def test_a_used_voucher_replays_for_its_key_and_is_otherwise_corrected(service, payer, runs):
    body, voucher, before = unique_program(), payer.pay(), payer.charged
    first = await payer.run(body, keyed({}))

    again, other = [await service.execute(body, it) for it in (keyed(voucher), voucher)]

    assert (run_of(again), receipt(again), runs.started) == (run_of(first), receipt(first), 1)
    told = correction(other)
    assert told["channelState"]["chargedCumulativeAmount"] == str(payer.charged)
    assert told["voucherState"]["signedMaxClaimable"] == str(before + PRICE)


async def test_copies_at_once_are_one_call_and_another_request_finds_the_channel_busy(
    service, payer, runs
):
    body, voucher = unique_program(), payer.pay()
    runs.may_go.clear()
    copies = asyncio.gather(*(service.execute(body, keyed(voucher)) for _ in range(4)))
    await eventually(lambda: runs.started)

    others = [await service.execute(unique_program(), voucher), await payer.refund()]
    runs.may_go.set()

    assert list(map(status_and_code, others)) == [(402, f"{ERROR}channel_busy")] * 2
    assert (len({run_of(each)["output"] for each in await copies}), runs.started) == (1, 1)


async def test_a_lost_answer_is_collected_free_with_the_next_voucher(service, runs):
    payer, body = await Payer.of(service), unique_program()
    await abandon(service, runs, payer.address, body, payer.pay(deposit=DEPOSIT))
    runs.may_go.set()
    await eventually(lambda: claims_of(service, payer.address)[0].stored_at)
    told = correction(await service.execute(unique_program(), payer.pay()))
    payer.charged = charged = int(told["channelState"]["chargedCumulativeAmount"])

    collected = await payer.run(body)
    anew = await payer.run(body)  # The very same voucher, and now a purchase.

    assert receipt(collected)["extra"]["chargedAmount"] == "0"
    assert units(collected.json()["charged"]) == charged
    assert anew.json()["output"] != collected.json()["output"]
    assert states(service, payer.address) == ["paid", "alias", "paid"]


async def test_an_old_voucher_cannot_collect_a_result_by_its_key(service, payer):
    body, old = unique_program(), payer.pay(PRICE)
    first = await payer.run(body, keyed({}))

    correction(await service.execute(body, keyed(old)))
    assert run_of(await payer.run(body, keyed({}))) == run_of(first)


async def test_our_failure_charges_nothing_and_the_voucher_pays_again(service, payer, runs):
    body, voucher, runs.to_fail = unique_program(), payer.pay(), 1

    failed, served = [await service.execute(body, voucher) for _ in range(2)]

    assert (status_and_code(failed), served.status_code) == ((503, "our_failure"), 200)
    total = receipt(served)["extra"]["channelState"]["chargedCumulativeAmount"]
    assert int(total) == payer.charged + units(served.json()["charged"])


STRANGER = Account.create()


@pytest.mark.parametrize(
    ("config", "payment", "reason"),
    [
        ({"receiver": STRANGER.address.lower()}, {}, "receiver_mismatch"),
        ({"receiver_authorizer": STRANGER.address.lower()}, {}, "receiver_authorizer_mismatch"),
        ({"token": STRANGER.address.lower()}, {}, "token_mismatch"),
        ({"withdraw_delay": 900}, {}, "withdraw_delay_mismatch"),
        ({"payer_authorizer": "0x" + "00" * 20}, {}, "voucher_signature"),
        ({}, {"signer": STRANGER}, "voucher_signature"),
        ({}, {"channel_id": "0x" + "11" * 32}, "channel_id_mismatch"),
        ({}, {"most": PRICE - 1}, "cumulative_amount_mismatch"),
        ({}, {"deposit": None}, "cumulative_exceeds_balance"),
        ({}, {"deposit": DEPOSIT - 1}, "deposit_below_min_deposit"),
        ({}, {"deposit": FUNDS + 1}, "insufficient_balance"),
        ({"payer": STRANGER.address.lower()}, {}, "deposit_simulation_failed"),
        ({}, {"is_refund": True}, "payload_type"),
    ],
)
async def test_a_bad_payment_is_refused_and_moves_nothing(service, runs, config, payment, reason):
    payer = await Payer.of(service)
    headers = payer.pay(config=replace(payer.config, **config), **{"deposit": DEPOSIT} | payment)

    reply = await service.execute(unique_program(), headers)

    assert status_and_code(reply) == (402, ERROR + reason)
    assert (service.chain.balance(payer.address), runs.started) == (FUNDS, 0)


async def test_a_deposit_that_is_sent_again_is_made_once(service, runs):
    payer, body, runs.to_fail = await Payer.of(service), unique_program(), 1
    await service.execute(body, payer.pay(deposit=DEPOSIT))

    await payer.run(body, deposit=DEPOSIT)

    assert payer.on_chain() == (DEPOSIT, 0)


async def test_a_timed_withdrawal_is_met_with_a_claim(service, payer, monkeypatch):
    async def unclaimed():
        return (await service.http.get("/health.json")).json()["channels"]["unclaimed"] != "0.00"

    await eventually(unclaimed)
    metrics = await service.http.get("/metrics", headers={"Authorization": "Bearer token"})
    assert "tollbox_unclaimed_dollars 0.0\n" not in metrics.text
    assert payer.on_chain() == (DEPOSIT, 0)
    monkeypatch.setattr(collector, "WATCH_SECONDS", 0)

    payer.begin_withdrawal(DEPOSIT)

    await eventually(lambda: payer.on_chain() == (DEPOSIT, payer.charged))
    reply = await service.execute(unique_program(), payer.pay())
    assert status_and_code(reply) == (402, f"{ERROR}cumulative_exceeds_balance")


async def test_vouchers_of_several_channels_are_claimed_in_one_transaction(start_service):
    service = await start_service(metered=True)
    payers = [await Payer.of(service) for _ in range(3)]
    for payer in payers:
        await payer.run(unique_program(), deposit=DEPOSIT)

    sql(service, update(channels).where(channels.c.id == payers[0].id).values(unclaimed_since=1))

    await eventually(lambda: service.revenue() == sum(each.charged for each in payers))
    sent = service.chain.ask("eth_getTransactionCount", relayer(service), "latest")
    assert int(sent, 16) == len(["deposit", "deposit", "deposit", "claim", "sweep"])
    assert await differences(service) == []
    sql(service, update(channels).where(channels.c.id == payers[1].id).values(charged=DEPOSIT + 1))
    assert len(await differences(service)) == 2


async def test_a_refund_that_was_agreed_is_sent_without_its_request(service, payer):
    left = DEPOSIT - payer.charged

    sql(service, update(channels).where(channels.c.id == payer.id).values(refunding=left))

    await eventually(lambda: service.chain.balance(payer.address) == FUNDS - payer.charged)


async def test_a_loop_of_deposits_and_refunds_is_slowed_down(service):
    payer, replies = await Payer.of(service), []
    for _ in range(10):
        await payer.run(unique_program(), deposit=DEPOSIT)
        replies.append((await payer.refund()).status_code)

    last = await service.execute(unique_program(), payer.pay(deposit=DEPOSIT))

    assert (replies, status_and_code(last)) == ([200] * 10, (429, "too_many_deposits"))


async def test_a_voucher_pays_over_mcp_and_for_a_stream(service, payer):
    meta = {"x402/payment": decoded(payer.pay()["PAYMENT-SIGNATURE"])}

    result = await mcp.execute(service, unique_program(), meta)
    stale = await mcp.execute(service, unique_program(), meta)

    charged = result.meta["x402/payment-response"]["extra"]["chargedAmount"]
    assert int(charged) == units(result.structured_content["charged"])
    assert stale.structured_content["error"] == MISMATCH
    payer.charged += int(charged)
    stream = await service.execute(unique_program(), payer.pay() | {"Accept": "text/event-stream"})
    assert '"charged":0.0001' in stream.text.partition("event: result")[2]


@pytest.mark.postgres
async def test_replicas_share_a_channel(start_service, postgres):
    shared = {"database_url": postgres.new_database(), "pay_to": Account.create().address}
    one, other = [await start_service(metered=True, **shared) for _ in range(2)]
    payer, body = await Payer.of(one), unique_program()
    await payer.run(unique_program(), deposit=DEPOSIT)

    voucher = keyed(payer.pay())
    copies = await asyncio.gather(one.execute(body, voucher), other.execute(body, voucher))
    payer.charged += units(copies[0].json()["charged"])
    payer.service = other
    await payer.run(unique_program())
    await payer.refund()

    assert run_of(copies[0]) == run_of(copies[1])
    await eventually(lambda: one.revenue() == payer.charged)
    assert await differences(one) == []
