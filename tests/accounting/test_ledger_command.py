"""`tollbox ledger`: the totals, the export, refunds and the audit."""

import csv
import io
import re

import pytest
from sqlalchemy import update

from app.store.tables import accounts, claims, grants
from harness.services import program, sql
from harness.wallets import PRICE
from tests.support.ledger import abandon, claims_of, differences, first_claim, unique_program
from tests.support.messages import names
from tests.support.tokens import send

REFUND = "0x" + "ab" * 32


@pytest.fixture
async def service(start_service, database_url):
    return await start_service(database_url=database_url)


async def summary(service):
    """The lines of `tollbox ledger`, with each run time as T."""
    lines = (await service.command("ledger")).stdout.splitlines()
    return [re.sub(r"[\d.]+ s$", "T s", " ".join(line.split())) for line in lines]


async def test_the_ledger_shows_what_was_earned_and_what_is_owed(service, runs):
    served, owed, failed = service.wallet(), service.wallet(), service.wallet()
    _, key = await service.agent(funds=3 * PRICE)
    for headers in (served.pay(), key):
        await service.execute(unique_program(), headers)
    body, runs.to_fail = unique_program(), 3
    for _ in range(3):
        await service.execute(body, failed.pay())
    await abandon(service, runs, owed.address, unique_program(), owed.pay())
    runs.may_go.set()
    waiting = await first_claim(service, owed.address, lambda claim: claim.stored_at)
    [due, *_] = claims_of(service, failed.address)

    assert await summary(service) == [
        "revenue $0.06 3 payments",
        "spent from credit $0.02 1 payments",
        "owed $0.02 1 payments",
        "unknown $0.00 0 payments",
        "unexplained $0.00 0 payments",
        "refund due $0.02 1 payments",
        "refunded $0.00 0 payments",
        "lost to reorgs $0.00 0 payments",
        "unspent credit $0.04",
        "bash basic $0.06 3 runs T s",
        f"owed: {waiting.id}, $0.02 from {waiting.payer}",
        f"refund due: {due.id}, $0.02 from {due.payer}",
    ]

    for claim_id, cause in ((waiting.id, "it is paid"), ("mistyped", "no claim")):
        refused = await service.command("ledger", "refunded", claim_id, REFUND)
        assert (refused.returncode, cause in refused.stderr) == (1, True)
    by_hand = send(service.chain, served.address, failed.address, PRICE)
    assert (await service.command("ledger", "refunded", due.id, by_hand)).returncode == 0
    assert {"refund due $0.00 0 payments", "refunded $0.02 1 payments"} < set(
        await summary(service)
    )

    sheet = list(csv.DictReader(io.StringIO((await service.command("ledger", "export")).stdout)))
    [row] = [row for row in sheet if row["id"] == due.id]
    assert (row["tx"], row["dollars"], row["refund_tx"]) == (due.tx, "0.02", by_hand)
    assert sum(row["dollars"] == "0.02" and row["tx"] != "" for row in sheet) == 3


async def test_the_ledger_keeps_to_the_days_asked_for_and_shows_run_time(service):
    _, key = await service.agent()
    moments = {"bash": 86400 - 1, "python": 86400, "javascript": 2 * 86400}
    for language, moment in moments.items():
        await service.execute(program("1", language, "standard"), key)
        dated = update(claims).values(created_at=moment, run_ms=1500)
        sql(service, dated.where(claims.c.language == language))
    day = ("--from", "1970-01-02", "--to", "1970-01-02")

    shown = " ".join((await service.command("ledger", *day)).stdout.split())

    assert "spent from credit $0.02 1 payments" in shown
    assert shown.endswith(" python standard $0.02 1 runs 1.500 s")
    for words in (("export", *day), (*day, "export")):
        [row] = csv.DictReader(io.StringIO((await service.command("ledger", *words)).stdout))
        assert (row["language"], row["tier"], float(row["run_ms"])) == ("python", "standard", 1500)
    backwards = await service.command("ledger", "--from", "1970-01-03", "--to", "1970-01-02")
    assert (backwards.returncode, names(backwards.stderr, "--from --to")) == (2, True)


async def test_the_audit_finds_each_kind_of_difference(service):
    wallet = service.wallet()
    await service.execute(unique_program(), wallet.pay())
    bought = await service.http.post("/api/agents", json={"name": "a"}, headers=wallet.pay(100_000))
    agent_id, key = bought.json()["agentId"], {"Authorization": f"Bearer {bought.json()['apiKey']}"}
    await service.execute(unique_program(), key)
    run = await first_claim(service, wallet.address, lambda claim: claim.delivered_at)
    spent = await first_claim(service, agent_id, lambda claim: claim.delivered_at)
    assert (await service.command("ledger", "audit")).returncode == 0
    of_run, of_spent = claims.c.id == run.id, claims.c.id == spent.id
    forgeries = [
        (claims, of_run, {"tx": REFUND}, "is paid, but the chain has no such transfer"),
        (claims, of_run, {"amount": 1}, "is paid, but the chain has no such transfer"),
        (claims, of_run, {"state": "void"}, f"is void, but {run.tx} paid it"),
        (claims, of_spent, {"amount": 0}, "holds $0.08, but its history gives $0.10"),
        (accounts, accounts.c.id == agent_id, {"balance": 90_000}, "holds $0.09, but its history"),
        (grants, grants.c.account == agent_id, {"claim": run.id}, "credit that no payment backs"),
    ]

    for table, which, changes, message in forgeries:
        [honest] = sql(service, table.select().where(which))
        sql(service, update(table).where(which).values(changes))
        assert message in "\n".join(await differences(service))
        sql(service, update(table).where(which).values({k: honest._mapping[k] for k in changes}))
    assert await differences(service) == []

    sql(service, update(claims).where(of_run).values(state="void", nonce=REFUND, tx=None))
    audit = await service.command("ledger", "audit")
    unexplained, unpaid = audit.stdout.splitlines()
    assert names(unexplained, f"{run.tx} $0.02 {wallet.address}")
    assert names(unpaid, f"{run.id} void")
    assert audit.returncode == 1
