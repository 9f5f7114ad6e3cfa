"""The release's customers come back to today's service."""

import asyncio
import json

import msgspec
import pytest

from app.store.compression import unpack
from harness.services import eventually
from tests.support.schemas import fitting
from tests.upgrade.release import bearer, holds
from tollbox import Result

PRICE = 20_000
FUNDS = 1_000_000


def status_and_code(reply):
    return reply.status_code, reply.json().get("code")


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("keyed", "replay"),
        ("keyed", "retry"),
        ("alias", "replay"),
        ("credit_keyed", "retry"),
    ],
)
def test_a_stored_result_is_served_and_not_charged_again(upgraded, name, how):
    purchase = upgraded.purchases[name]

    reply = getattr(upgraded, how)(purchase)

    assert reply.status_code == 200, reply.text
    assert holds(reply.json(), purchase["answer"]), reply.text
    assert upgraded.funds(purchase) == FUNDS - PRICE


@pytest.mark.parametrize("name", ["delivered", "delivered_v1", "lost", "owed_stored"])
def test_a_result_without_a_key_is_kept_whole_and_its_payment_opens_nothing(upgraded, name):
    purchase = upgraded.purchases[name]
    [stored] = [row for row in upgraded.copy.rows("results") if row["id"] == purchase["claim"]]

    assert holds(json.loads(unpack(bytes(stored["body"]))), purchase["answer"])
    assert status_and_code(upgraded.replay(purchase)) == (409, "key_required")


@pytest.mark.parametrize(
    "name",
    ["owed_unstored", "refused_landed", "owed_stored_2", "pending_landed", "credit_owed_stored"],
)
def test_an_owed_run_is_served_and_not_charged_again(upgraded, name):
    purchase = upgraded.purchases[name]

    result = upgraded.retry(purchase).json()

    assert (result.get("success"), result["executionId"]) == (True, f"exec_{purchase['claim']}")
    assert upgraded.funds(purchase) == FUNDS - PRICE


@pytest.mark.parametrize("name", ["void", "pending_expired", "refused_expired"])
def test_a_payment_that_never_came_buys_nothing_and_a_new_one_is_charged_once(upgraded, name):
    purchase = upgraded.purchases[name]

    assert (upgraded.replay(purchase).status_code, upgraded.funds(purchase)) == (409, FUNDS)

    result = upgraded.retry(purchase).json()
    assert result.get("success"), result
    assert result["executionId"] != f"exec_{purchase['claim']}"
    assert upgraded.funds(purchase) == FUNDS - PRICE


@pytest.mark.parametrize("name", ["credit_void", "credit_held"])
async def test_credit_for_a_run_that_never_ended_is_back_and_can_be_spent(upgraded, name):
    purchase = upgraded.purchases[name]

    await eventually(lambda: upgraded.funds(purchase) == FUNDS)

    assert upgraded.retry(purchase).json()["success"]
    assert upgraded.funds(purchase) == FUNDS - PRICE


@pytest.mark.parametrize(
    ("name", "funds"),
    [("pruned", FUNDS - PRICE), ("refund_due", FUNDS), ("refunded", FUNDS)],
)
async def test_a_payment_whose_result_is_gone_buys_nothing(upgraded, name, funds):
    purchase = upgraded.purchases[name]

    assert upgraded.replay(purchase).status_code == 409
    await eventually(lambda: upgraded.funds(purchase) == funds, 60)


def test_todays_client_reads_a_stored_result(upgraded):
    answer = fitting("execute-response", upgraded.replay(upgraded.purchases["keyed"]).json())

    result = msgspec.convert(answer | {"request": {}, "raw": answer}, Result)

    assert (result.output, result.compile_time) == (answer["output"], 0)


def test_a_payment_and_a_key_stay_bound_to_their_request(upgraded):
    keyed = upgraded.purchases["keyed"]
    other = keyed | {"body": keyed["body"] | {"code": "true"}}

    assert status_and_code(upgraded.replay(other)) == (409, "payment_reused")
    assert status_and_code(upgraded.retry(other)) == (409, "key_reused")
    assert status_and_code(upgraded.replay(keyed | {"idempotencyKey": "other"})) == (
        409,
        "key_required",
    )


def test_a_key_has_its_credit_and_a_replayed_top_up_adds_none(upgraded):
    top_up = upgraded.purchases["topup"]

    assert holds(upgraded.agent(top_up["apiKey"]), top_up["answer"])
    assert status_and_code(upgraded.replay(top_up)) == (409, "key_required")

    body = {"language": "bash", "tier": "basic", "code": "echo hello"}
    result = upgraded.http.post("/api/execute", json=body, headers=bearer(top_up["apiKey"])).json()
    assert (result["output"], result["balance"]) == ("hello\n", 0.33)


def test_a_lost_key_is_recovered_with_a_fresh_payment_that_is_not_charged(upgraded):
    purchase = upgraded.purchases["agent_keyed"]
    assert status_and_code(upgraded.replay(purchase)) == (409, "fresh_payment_required")

    agent = upgraded.agent(upgraded.retry(purchase).json()["apiKey"])

    assert (agent["agentId"], agent["balance"]) == (purchase["answer"]["agentId"], 0.1)
    assert upgraded.funds(purchase) == FUNDS - purchase["price"]


async def test_the_audit_comes_to_list_only_the_payment_that_was_lost(upgraded):
    landed = {upgraded.purchases[name]["claim"] for name in ("pending_landed", "refused_landed")}
    await eventually(
        lambda: all(c["state"] == "paid" for c in upgraded.copy.rows("claims") if c["id"] in landed)
    )

    # On a thread, because the command starts an event loop of its own.
    audit = await asyncio.to_thread(upgraded.copy.command, "ledger", "audit")

    assert audit == (1, [f"{upgraded.purchases['lost']['claim']} was served, but is lost"])
