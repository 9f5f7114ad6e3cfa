import itertools
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select, update

from app.accounting import totals
from app.health import metrics
from app.sandbox.program import SandboxError
from app.sandbox.sandbox import Sandbox
from app.store.tables import claims
from harness.services import eventually, program, sql

TOKEN = {"Authorization": "Bearer scraper"}


@pytest.fixture(scope="module")
async def watched(start_shared_service):
    return await start_shared_service(metrics_token="scraper", slots=6)


async def scrape(service):
    """Each sample by its name and its labels' values, in the order of the labels' names."""
    families = text_string_to_metric_families(
        (await service.http.get("/metrics", headers=TOKEN)).text
    )
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


async def test_metrics_are_off_until_there_is_a_token(service):
    assert (await service.http.get("/metrics", headers=TOKEN)).status_code == 404


@pytest.mark.parametrize("given", [b"Basic scraper", b"Bearer scrape", "Bearer é".encode()])
async def test_metrics_need_the_token(watched, given):
    assert (await watched.http.get("/metrics", headers={"Authorization": given})).status_code == 401


async def test_a_paid_call_is_counted_once_in_each_metric(watched):
    before = await scrape(watched)

    await watched.execute(program("exit 3", "bash"), watched.wallet().pay())

    after = await scrape(watched)
    rise = {sample: value - before.get(sample, 0) for sample, value in after.items()}
    assert rise["tollbox_calls_total", "bash", "error", "basic"] == 1
    assert rise["tollbox_requests_total", "/api/execute", "200"] == 1
    for step in ("verify", "sandbox", "claim", "settle", "run", "store"):
        assert rise["tollbox_step_seconds_count", step] == 1
    assert after["tollbox_slots", "total"] == after["tollbox_slots", "free"] == 6
    assert 99 < after["tollbox_relayer_ether",] <= 100


async def test_revenue_is_the_ledgers_and_counts_a_payment_that_settles_twice_once(start_service):
    service = await start_service(metrics_token="scraper")
    await service.execute(program("1"), service.wallet().pay())

    sql(service, update(claims).values(state="pending", tx=None, check_at=0))  # As after a reorg.
    await eventually(lambda: sql(service, select(claims.c.id).where(claims.c.state == "paid")))

    async def revenue():
        return (await scrape(service))["tollbox_revenue_dollars_total",]

    assert await eventually(revenue) == service.revenue() / 10**6 == 0.02


async def test_a_ledger_that_is_slow_to_add_up_is_not_added_up_at_each_scrape(
    start_service, monkeypatch
):
    service, sums, real = await start_service(metrics_token="scraper"), [], totals.total
    monkeypatch.setattr(totals, "total", lambda db, which: sums.append(which) or real(db, which))
    monkeypatch.setattr(metrics, "perf_counter", itertools.count(step=5).__next__)

    for _ in range(3):
        assert (await scrape(service))["tollbox_revenue_dollars_total",] == 0

    assert len(sums) == 3 * len(totals.ATTENTION) + 1


async def test_a_result_that_we_failed_to_give_shows_as_owed(start_service, monkeypatch):
    async def fail(*_):
        raise SandboxError("the kernel said no")

    service = await start_service(metrics_token="scraper")
    assert (await scrape(service))["tollbox_owed_claims", "owed"] == 0
    monkeypatch.setattr(Sandbox, "run", fail)

    assert (await service.execute(program("1"), service.wallet().pay())).status_code == 503

    assert (await scrape(service))["tollbox_owed_claims", "owed"] == 1


async def test_a_callers_paths_never_become_labels(watched):
    await watched.http.get("/marked")

    assert "marked" not in str(await scrape(watched))


async def test_the_manual_lists_every_metric(watched):
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    text = (await watched.http.get("/metrics", headers=TOKEN)).text

    served = set(re.findall(r"# TYPE (tollbox_\w+)(?<!_created) ", text))

    assert served == set(re.findall(r"^\| `(tollbox_\w+)`", page, re.MULTILINE))
