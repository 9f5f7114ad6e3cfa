"""What a run costs when it is metered."""

import csv
import io
import math
from datetime import UTC, datetime
from fractions import Fraction

import pytest

from app.executions.billing import Rates
from app.sandbox.program import Outcome
from app.sandbox.tiers import TIERS
from app.units import MIB
from harness.channels import units
from harness.services import program
from harness.wallets import PRICE
from tests.support.ledger import balance, differences, keyed, status_and_code, unique_program
from tollbox.contract.runs import CaseResult, File

RATES = Rates(0.0001, 0.00005, 0.0005)


@pytest.fixture(scope="module")
async def service(start_shared_service):
    started = await start_shared_service(metered=True, prices="0.02,premium=0.0002")
    yield started
    assert await differences(started) == []


def outcome(ms=0, compiling=0, stdout="", files=()):
    return Outcome("ok", 0, ms, None, stdout, stdout, "", list(files), [], compiling)


@pytest.mark.parametrize(
    ("tier", "used", "cases", "cost"),
    [
        ("standard", outcome(), [], 100),
        ("standard", outcome(0.1), [], 101),
        ("standard", outcome(700, 300), [], 150),
        ("basic", outcome(10_000), [], 350),
        ("premium", outcome(300_000), [], 30_100),
        ("standard", outcome(stdout="é" * (MIB // 2)), [], 600),
        ("standard", outcome(files=[File("a", "AAAA" * MIB, "base64")]), [], 1600),
        ("standard", outcome(), [CaseResult("ok", True, "a" * MIB, "b" * MIB, 0, 0, 0)], 1100),
    ],
)
def test_the_cost_is_by_call_core_second_and_mib_rounded_up(tier, used, cases, cost):
    assert RATES.cost(TIERS[tier], used, cases) == cost


def test_no_run_is_free():
    assert Rates(0, 0, 0).cost(TIERS["basic"], outcome(5), []) == 1


async def test_credit_is_charged_what_the_result_shows_also_on_a_replay(service):
    _, key = await service.agent(funds=PRICE)
    body = program("sleep 0.1; head -c 20000 /dev/zero | tr '\\0' a", "bash", metered=True)

    first = (await service.execute(body, keyed(key))).json()
    again = (await service.execute(body, keyed(key))).json()

    time = Fraction(str(first["executionTime"])) / 1000
    cost = math.ceil(100 + 25 * time + Fraction(500 * 20_000, MIB))
    assert (units(first["charged"]), units(first["balance"])) == (cost, PRICE - cost)
    assert again == first | {"repeated": True, "ranAt": again["ranAt"]}
    short = await service.execute(unique_program() | {"metered": True}, key)
    assert status_and_code(short) == (402, "insufficient_credit")  # The listed price comes first.


async def test_the_listed_price_is_the_most_and_exact_always_pays_it(service):
    _, key = await service.agent()
    large = program("head -c 1000000 /dev/zero | tr '\\0' a", "bash", "premium", metered=True)

    capped = await service.execute(large, key)
    exact = await service.execute(unique_program() | {"metered": True}, service.wallet().pay())

    assert (capped.json()["charged"], exact.json()["charged"]) == (0.0002, 0.02)


async def test_a_keys_default_applies_to_every_route_unless_a_request_says_otherwise(service):
    _, key = await service.agent()
    assert (await service.execute(unique_program(), key)).json()["charged"] == 0.02

    await service.http.patch("/api/agents/me", json={"metered": True}, headers=key)

    run, secret = {"code": "true", "language": "bash"}, key["Authorization"].split()[1]
    replies = [
        await service.execute(unique_program(), key),
        await service.http.post(f"/compat/sandboxfusion/{secret}/run_code", json=run),
        await service.execute(unique_program() | {"metered": False}, key),
    ]
    charges = [each.json()["charged"] for each in replies]
    assert [each < 0.001 for each in charges] == [True, True, False]
    assert units(await balance(service, key)) == units(100 - 0.02 - sum(charges))


async def test_the_rates_are_published_and_a_server_without_them_says_so(service, start_service):
    plain = await start_service()
    _, key = await plain.agent()

    refusals = [
        await plain.execute(unique_program() | {"metered": True}, key),
        await plain.http.patch("/api/agents/me", json={"metered": True}, headers=key),
    ]

    assert [(it.status_code, "metered" in it.text) for it in refusals] == [(400, True)] * 2
    rates = {"perCall": 0.0001, "perCoreSecond": 0.00005, "perMiB": 0.0005}
    assert [(await it.health(200))["metered"] for it in (service, plain)] == [rates, None]
    texts = [(await it.http.get("/llms.txt")).text for it in (service, plain)]
    assert ["$0.00005" in text and "batch-settlement" in text for text in texts] == [True, False]


async def test_the_operators_ledger_has_dates_languages_tiers_and_run_times(service):
    _, key = await service.agent()
    result = (await service.execute(program("1", "javascript", "standard"), key)).json()
    today = f"{datetime.now(UTC):%Y-%m-%d}"

    shown = (await service.command("ledger", "--from", today)).stdout
    sheet = (await service.command("ledger", "export", "--from", today)).stdout
    before = (await service.command("ledger", "--to", "2020-01-01", "export")).stdout

    assert "javascript standard $0.02 1 runs" in " ".join(shown.split())
    row = list(csv.DictReader(io.StringIO(sheet)))[-1]
    usage = (row["language"], row["tier"], float(row["run_ms"]))
    assert usage == ("javascript", "standard", result["executionTime"])
    assert len(before.splitlines()) == 1
