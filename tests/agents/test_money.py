"""A key's statement, its daily limit, and withdrawing its credit."""

import asyncio
import csv
import io

import pytest
from eth_account import Account
from sqlalchemy import update

from app.agents.registry import Agents
from app.store.tables import accounts, claims
from harness.channels import units
from harness.services import eventually, sql
from tests.support.ledger import balance, differences, keyed, status_and_code, unique_program

DIME = 100_000


@pytest.fixture(scope="module")
async def service(start_shared_service, shared_database_url, chain):
    float_wallet = Account.create()
    chain.mint(float_wallet.address, 50 * DIME)
    given = {"database_url": shared_database_url, "refund_key": float_wallet.key.hex()}
    started = await start_shared_service(metered=True, slots=8, **given)
    yield started
    assert await differences(started) == []


async def top_up(service, key, wallet, amount, confirmed=True):
    headers, body = key | wallet.pay(amount), {"amount": amount / 10**6}
    (await service.http.post("/api/agents/topup", json=body, headers=headers)).raise_for_status()
    if confirmed:
        paid = update(claims).where(claims.c.payer == wallet.address.lower())
        sql(service, paid.values(check_at=None))


async def withdraw(service, key, **body):
    return await service.http.post("/api/agents/me/withdraw", json=body, headers=key)


async def statement(service, key, **query):
    return await service.http.get("/api/agents/me/statement", params=query, headers=key)


async def test_the_statement_is_paged_adds_up_to_the_balance_and_is_private(service):
    (_, key), (_, other) = await service.agent(funds=DIME), await service.agent(funds=DIME)
    first = (await service.execute(unique_program(), key)).json()
    await top_up(service, key, wallet := service.wallet(), DIME)
    for metered in (True, True, False):
        await service.execute(unique_program() | {"metered": metered}, key)

    entries, query = [], {"limit": 2}
    while query.get("cursor", True):
        page = (await statement(service, key, **query)).json()
        entries, query["cursor"] = entries + page["entries"], page["nextCursor"]

    assert [each["kind"] for each in entries] == [*["charge"] * 3, "topup", "charge", "gift"]
    assert sum(units(each["amount"]) for each in entries) == units(await balance(service, key))
    assert (entries[3]["wallet"], len(entries[3]["transaction"])) == (wallet.address, 66)
    run = [entries[4][name] for name in ("executionId", "language", "tier", "runTime", "metered")]
    assert run == [first["executionId"], "bash", "basic", first["executionTime"], False]
    sheet = await statement(service, key, format="CSV", limit=5)
    rest = await service.http.get(sheet.links["next"]["url"], headers=key)
    rows = [row for it in (sheet, rest) for row in csv.DictReader(io.StringIO(it.text))]
    assert [(row["id"], float(row["amount"])) for row in rows] == [
        (each["id"], each["amount"]) for each in entries
    ]
    assert len((await statement(service, other)).json()["entries"]) == 1
    assert (await statement(service, key, format="xml")).status_code == 400
    assert (await statement(service, {})).status_code == 401


async def test_a_daily_limit_holds_for_calls_at_once_and_ends_with_the_day(service):
    agent_id, key = await service.agent()
    changed = await service.http.patch("/api/agents/me", json={"dailyLimit": 0.05}, headers=key)
    bodies = [unique_program() for _ in range(5)]

    replies = await asyncio.gather(
        *(service.execute(body, keyed(key, body["code"])) for body in bodies)
    )

    assert changed.json()["dailyLimit"] == 0.05
    answers = sorted(map(status_and_code, replies))
    assert answers == [(200, None)] * 2 + [(402, "daily_limit_reached")] * 3
    paid = next(body for body, it in zip(bodies, replies, strict=True) if it.is_success)
    assert (await service.execute(paid, keyed(key, paid["code"]))).status_code == 200
    sql(service, update(accounts).where(accounts.c.id == agent_id).values(day=accounts.c.day - 1))
    for _ in range(5):  # A metered call counts what it cost, not what it reserved.
        assert (await service.execute(unique_program() | {"metered": True}, key)).is_success
    removed = await service.http.patch("/api/agents/me", json={"dailyLimit": None}, headers=key)
    assert "dailyLimit" not in removed.json()


async def test_a_key_can_be_bought_with_its_options(service):
    body = {"name": "capped", "metered": True, "dailyLimit": "0.5"}

    bought = await service.http.post("/api/agents", json=body, headers=service.wallet().pay(DIME))

    assert (bought.json()["metered"], bought.json()["dailyLimit"]) == (True, 0.5)


@pytest.mark.parametrize("name", [" \u00a0", "\u200b", "\u3164 \u2800"])
async def test_a_name_that_shows_nothing_is_refused(service, name):
    blank = await service.http.post("/api/agents", json={"name": name})

    assert status_and_code(blank) == (400, "invalid_request")


async def test_credit_goes_back_to_the_wallets_that_paid_but_gifts_stay(service):
    agent_id, key = await service.agent(funds=0)
    first, second = service.wallet(3 * DIME), service.wallet(2 * DIME)
    await top_up(service, key, first, 3 * DIME)
    await top_up(service, key, second, 2 * DIME)
    with service.database() as database:
        await Agents(database).give_credit(agent_id, 5 * DIME)
    await service.execute(unique_program(), key)

    replies = await asyncio.gather(*(withdraw(service, key) for _ in range(3)))

    assert sorted(each.status_code for each in replies) == [200, 409, 409]
    assert next(each for each in replies if each.is_success).json() == {
        "refunds": [
            {"wallet": first.address, "amount": 0.28},
            {"wallet": second.address, "amount": 0.2},
        ],
        "balance": 0.5,
    }

    async def are_sent():
        entries = (await statement(service, key, limit=2)).json()["entries"]
        return all(each["kind"] == "withdrawal" and each["transaction"] for each in entries)

    await eventually(are_sent)
    assert [service.chain.balance(it.address) for it in (first, second)] == [280_000, 200_000]


async def test_unconfirmed_reserved_and_small_amounts_stay(service, runs):
    (_, key), wallet = await service.agent(funds=0), service.wallet()
    await top_up(service, key, wallet, 3 * DIME, confirmed=False)
    assert status_and_code(await withdraw(service, key)) == (409, "cannot_withdraw")
    await top_up(service, key, wallet, DIME)
    for body, status in (({"amount": 0.09}, 400), ({"amount": 0.41}, 409), ({"sum": 0.1}, 400)):
        assert (await withdraw(service, key, **body)).status_code == status
    assert (await withdraw(service, key, amount="0.15")).json()["balance"] == 0.25
    runs.may_go.clear()
    running = asyncio.create_task(service.execute(unique_program() | {"metered": True}, key))
    await eventually(lambda: runs.started)

    rest = (await withdraw(service, key)).json()
    runs.may_go.set()

    assert (rest["refunds"][0]["amount"], rest["balance"]) == (0.23, 0)
    assert 0.019 < (await running).json()["balance"] < 0.02
    assert "withdraw $0.00 now" in (await withdraw(service, key)).json()["message"]
