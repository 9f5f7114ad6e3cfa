"""What a workspace's price covers: its use, the keeping of its disk, and reading its files."""

import asyncio
import io
import time
import zipfile
from datetime import datetime

import pytest
from sqlalchemy import update

from app.payments.purchases import Purchases
from app.store.tables import workspaces
from app.workspaces.host import Workspaces
from app.workspaces.workspace_orders import MoreTime, NewWorkspace
from app.workspaces.workspace_registry import Registry
from harness.services import sql
from tests.support.ledger import balance, first_claim, hanging_up, keyed, status_and_code
from tests.workspaces.clients import PRICE, WorkspaceClient, buy, order

DAY = 86400
OWNED = "/api/agents/me/workspaces"


@pytest.fixture(scope="module")
async def started(start_shared_service):
    """A service, and its workspaces, to prune them at a chosen moment."""
    found, real = [], Workspaces.__aenter__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workspaces, "__aenter__", lambda it: found.append(it) or real(it))
        return await start_shared_service(slots=32), found[0]


@pytest.fixture(scope="module")
def service(started):
    return started[0]


@pytest.fixture(scope="module")
def prune(started):
    return started[1].prune


async def status(workspace):
    return (await workspace.get("/status")).json()


async def extend(service, workspace, headers):
    name = (await status(workspace))["workspaceId"]
    return await service.http.post(f"/api/workspaces/{name}/extend", headers=headers)


async def let_days_pass(service, workspace, days):
    await workspace.ask("POST", "/restart")
    this = update(workspaces).where(workspaces.c.id == (await status(workspace))["workspaceId"])
    earlier = {name: workspaces.c[name] - days * DAY for name in ("created_at", "used_at")}
    sql(service, this.values(earlier))


async def test_a_workspace_that_was_reached_through_its_key_is_not_refunded(service, monkeypatch):
    (agent, key), may_go, real = (
        await service.agent(funds=PRICE),
        asyncio.Event(),
        NewWorkspace._work,
    )

    async def slowly(*arguments):
        await may_go.wait()
        return await real(*arguments)

    monkeypatch.setattr(NewWorkspace, "_work", slowly)
    async with hanging_up(service, {"tier": "basic"}, keyed(key), "/api/workspaces"):
        await first_claim(service, agent, lambda claim: claim.state == "paid")
    await first_claim(service, agent, lambda claim: claim.attended_by is None)
    may_go.set()
    await first_claim(service, agent, lambda claim: claim.stored_at)
    [listed] = (await service.http.get(OWNED, headers=key)).json()["workspaces"]
    renewed = await service.http.post(f"{OWNED}/{listed['workspaceId']}/url", headers=key)
    await WorkspaceClient(renewed.json()["url"], service.http).remove()

    repeats = [await order(service, headers) for headers in (keyed(key), key)]

    assert ([each.status_code for each in repeats], await balance(service, key)) == ([404, 402], 0)


async def test_nor_is_one_whose_url_arrived_without_our_knowing(service, monkeypatch):
    agent, key = await service.agent(funds=PRICE)
    with monkeypatch.context() as patch:
        real = Purchases.end
        patch.setattr(Purchases, "end", lambda purchases, attempt, **_: real(purchases, attempt))
        workspace = WorkspaceClient((await order(service, keyed(key))).json()["url"], service.http)
        await first_claim(service, agent, lambda claim: claim.attended_by is None)
    await workspace.remove()

    repeat = await order(service, keyed(key))

    assert (repeat.status_code, await balance(service, key)) == (404, 0)


@pytest.mark.parametrize(
    ("harm", "refusal"),
    [
        (lambda disk: disk.unlink(), (410, "disk_missing")),
        (lambda disk: disk.write_bytes(b"damaged" * 1000), (503, "sandbox_failed")),
    ],
    ids=["gone", "damaged"],
)
@pytest.mark.root
async def test_no_time_is_sold_for_a_disk_that_cannot_start(service, harm, refusal):
    workspace = await buy(service)
    await workspace.run("true")
    await workspace.ask("POST", "/restart")
    before, revenue = await status(workspace), service.revenue()
    harm(service.settings.data_dir / "workspaces" / before["workspaceId"])

    reply = await extend(service, workspace, service.wallet().pay(PRICE))

    assert (status_and_code(reply), service.revenue()) == (refusal, revenue)
    assert (await status(workspace))["secondsLeft"] == before["secondsLeft"]


@pytest.mark.parametrize("name", ["{workspace_id}", "made-up", "%00", "x" * 5000], ids=len)
async def test_an_unpaid_probe_of_extend_gets_terms_and_a_paid_one_is_free(service, name):
    route, before = f"/api/workspaces/{name}/extend", service.revenue()

    probe = await service.http.post(route, json={})
    paid = await service.http.post(route, headers=service.wallet().pay(PRICE))

    assert (probe.status_code, paid.status_code, service.revenue()) == (402, 404, before)
    assert len(probe.headers["payment-required"]) < 4096


async def check_can_only_be_read(workspace, refusal):
    left = (await status(workspace))["secondsLeft"]

    listing, packed = await workspace.get("/fs"), await workspace.get("/fs?download=1")

    assert "kept" in [each["name"] for each in listing.raise_for_status().json()["entries"]]
    assert zipfile.ZipFile(io.BytesIO(packed.content)).read("kept") == b"mine"
    assert (await workspace.get("/fs/kept")).text == "mine"
    assert "mine" in (await workspace.get("/browse/kept")).text
    for reply in (await workspace.exec("true"), await workspace.ask("PUT", "/fs/a", content="a")):
        assert status_and_code(reply) == refusal
    after = await status(workspace)
    assert (after["state"], after["secondsLeft"]) == ("stopped", left)


async def test_files_are_read_free_once_the_time_is_spent(service):
    workspace = await buy(service)
    await workspace.put("kept", "mine")
    await workspace.leave_seconds(service, -1)
    before = await status(workspace)

    await check_can_only_be_read(workspace, (402, "time_spent"))

    assert (await status(workspace))["removedAt"] == before["removedAt"]
    await extend(service, workspace, service.wallet().pay(PRICE))
    assert await workspace.run("echo ' too' >>kept; cat kept") == "mine too\n"


async def test_files_are_read_free_while_others_fill_the_slots(start_service):
    service = await start_service(slots=2, pool_mib=0)
    workspace, other = await buy(service), await buy(service)
    await workspace.put("kept", "mine")
    await workspace.ask("POST", "/restart")
    await other.run("true")

    await check_can_only_be_read(workspace, (503, "busy"))


@pytest.mark.slow
async def test_more_workspaces_are_read_than_have_a_turn_at_once(service):
    spent = [await buy(service) for _ in range(6)]
    for workspace in spent:
        await workspace.leave_seconds(service, -1)

    replies = await asyncio.gather(*(workspace.get("/fs") for workspace in spent))

    assert [reply.status_code for reply in replies] == [200] * 6


async def test_an_odd_amount_of_time_is_not_taken_for_a_lost_disk(start_service):
    service = await start_service(workspace_minutes=16.6667, pool_mib=0)
    workspace = await buy(service)

    (await extend(service, workspace, service.wallet().pay(PRICE))).raise_for_status()

    assert await workspace.run("echo here") == "here\n"


async def test_the_first_week_is_free_and_then_a_stopped_disk_uses_up_its_time(service, prune):
    workspace = await buy(service)
    await let_days_pass(service, workspace, 6.9)
    assert (await status(workspace))["secondsLeft"] == 1800

    await let_days_pass(service, workspace, 3.6)
    await prune()
    halfway = await status(workspace)
    await let_days_pass(service, workspace, 3.6)
    await prune()

    assert halfway["secondsLeft"] == pytest.approx(900, abs=1)
    days_to_go = (datetime.fromisoformat(halfway["removedAt"]).timestamp() - time.time()) / DAY
    assert days_to_go == pytest.approx(3.5, abs=0.01)
    assert (await workspace.get("/status")).status_code == 404
    assert not list(service.settings.data_dir.glob(f"workspaces/{halfway['workspaceId']}*"))


async def test_a_short_wake_each_week_does_not_hold_a_disk_for_ever(service, prune):
    workspace, answers = await buy(service), []

    for _ in range(4):
        await let_days_pass(service, workspace, 6.9)
        await prune()
        answers.append((await workspace.exec("true")).status_code)

    assert answers == [200, 200, 402, 404]


async def test_a_running_workspace_is_not_pruned(service, prune):
    workspace = await buy(service)
    await workspace.run("true")
    name = (await status(workspace))["workspaceId"]
    sql(service, update(workspaces).where(workspaces.c.id == name).values(created_at=0, used_at=0))

    await prune()

    assert (await workspace.get("/status")).status_code == 200


async def test_pruning_spares_a_workspace_whose_extension_is_being_paid(
    service, prune, monkeypatch
):
    workspace, real = await buy(service), MoreTime.work
    await let_days_pass(service, workspace, 15)

    async def pruned_meanwhile(*arguments):
        await prune()
        return await real(*arguments)

    monkeypatch.setattr(MoreTime, "work", pruned_meanwhile)

    assert (await extend(service, workspace, service.wallet().pay(PRICE))).status_code == 200
    assert await workspace.run("echo here") == "here\n"


async def test_pruning_spares_one_that_was_extended_after_it_was_listed(
    service, prune, monkeypatch
):
    workspace, real = await buy(service), Registry.on_node
    await let_days_pass(service, workspace, 15)
    pruning = asyncio.current_task()

    async def extended_meanwhile(*arguments):
        listed = await real(*arguments)
        if asyncio.current_task() is pruning:
            await extend(service, workspace, service.wallet().pay(PRICE))
        return listed

    monkeypatch.setattr(Registry, "on_node", extended_meanwhile)
    monkeypatch.setattr(Workspaces, "_erase_unsold", lambda _: asyncio.sleep(0))
    await prune()

    assert await workspace.run("echo here") == "here\n"
