"""Buying a workspace, its running time, and its end."""

import asyncio
import json
import math
from types import SimpleNamespace

import pytest

from app.devnet.anvil import free_port
from app.web.replies import Reply
from app.workspaces.workspace_registry import has_run
from harness.services import Service, as_process, eventually, in_process, on_chain, program
from harness.wallets import decoded
from tests.support.ledger import first_claim, repeatable
from tests.support.schemas import fitting
from tests.workspaces.clients import PRICE, WorkspaceClient, buy, client, order, read_until


@pytest.fixture(scope="module")
async def service(start_shared_service):
    return await start_shared_service(slots=16)


async def extend(service, workspace, headers):
    known = (await workspace.get("/status")).json()["workspaceId"]
    return await service.http.post(f"/api/workspaces/{known}/extend", headers=headers)


def disks(service):
    return {disk.name for disk in (service.settings.data_dir / "workspaces").glob("ws_*")}


async def test_x402_buys_a_workspace_and_more_time(service):
    wallet, before = service.wallet(), service.revenue()

    quote = await order(service, {})
    sale = (await order(service, wallet.pay(PRICE))).json()
    workspace = WorkspaceClient(sale["url"], service.http)
    second_quote, payment = await extend(service, workspace, {}), repeatable(wallet.pay(PRICE))
    extended, replayed = [await extend(service, workspace, payment) for _ in range(2)]

    for reply in (quote, second_quote):
        terms = decoded(reply.headers["payment-required"])
        assert (reply.status_code, terms["accepts"][0]["amount"]) == (402, str(PRICE))
        assert workspace.url.rpartition("/")[2] not in json.dumps(terms) + reply.text
    assert fitting("workspace", sale)["secondsLeft"] == 1800
    assert extended.json()["secondsLeft"] == replayed.json()["secondsLeft"] == 3600
    assert "url" not in extended.json()
    assert service.revenue() - before == 2 * PRICE
    assert await workspace.run("echo hi") == "hi\n"
    assert fitting("workspace", (await workspace.get("/status")).json())["state"] == "running"


async def test_credit_buys_them_too(service):
    _, key = await service.agent(funds=2 * PRICE + 1)

    sale = (await order(service, key, "standard")).json()
    workspace = WorkspaceClient(sale["url"], service.http)
    extended, unfunded = [await extend(service, workspace, key) for _ in range(2)]

    assert (sale["tier"], sale["balance"]) == ("standard", 0.050001)
    assert (extended.json()["balance"], unfunded.status_code) == (0.000001, 402)
    assert (await workspace.get("/status")).json()["secondsLeft"] == 3600


async def test_deleting_removes_its_url_previews_and_disk_and_sells_no_more_time(service):
    workspace = await buy(service)
    known, preview = (
        (await workspace.get("/status")).json()["workspaceId"],
        await workspace.bridge(),
    )
    async with workspace.socket("/shell") as socket:
        await read_until(socket, "/sandbox")
        assert known in disks(service)

        assert (await workspace.remove()).json() == {"success": True, "deleted": True}
        await socket.wait_closed()
        assert "removed" in socket.close_reason

    before, payment = service.revenue(), service.wallet().pay(PRICE)
    late = await service.http.post(f"/api/workspaces/{known}/extend", headers=payment)
    for reply in (await workspace.get("/health"), await service.http.get(preview), late):
        assert reply.status_code == 404
    assert known not in disks(service)
    assert service.revenue() == before


async def test_a_lost_answer_is_recovered_by_its_payer_with_a_new_url(service, monkeypatch):
    wallet, before, lost, real = service.wallet(), service.revenue(), [], Reply.__call__
    has_left = asyncio.Event()

    async def lose(reply, scope, receive, send):
        monkeypatch.undo()

        async def keep(message):
            lost.append(message.get("body", b""))

        await real(reply, scope, receive, keep)
        while (await receive())["type"] != "http.disconnect":
            pass
        await has_left.wait()

    monkeypatch.setattr(Reply, "__call__", lose)
    first = asyncio.create_task(order(service, payment := wallet.pay(PRICE)))
    await eventually(lambda: lost)
    first.cancel()
    await first_claim(service, wallet.address, lambda claim: claim.attended_by is None)
    has_left.set()
    unseen = json.loads(b"".join(lost))

    replay = await order(service, payment)
    recovered = (await order(service, wallet.pay(PRICE))).json()

    assert "/w/" not in replay.text
    assert recovered["workspaceId"] == unseen["workspaceId"]
    assert (await service.http.get(f"{unseen['url']}/health")).status_code == 404
    assert await WorkspaceClient(recovered["url"], service.http).run("echo mine") == "mine\n"
    assert service.revenue() - before == PRICE


async def test_a_replayed_payment_neither_shows_nor_rotates_the_url(service):
    wallet, key = service.wallet(), {"Idempotency-Key": "one"}
    payment = wallet.pay(PRICE) | key
    first = (await order(service, payment)).json()

    replay = await order(service, payment)
    assert "/w/" not in replay.text
    assert (await service.http.get(f"{first['url']}/health")).status_code == 200

    again = (await order(service, wallet.pay(PRICE) | key)).json()
    assert again["workspaceId"] == first["workspaceId"]
    assert (await service.http.get(f"{first['url']}/health")).status_code == 404


async def test_it_stops_when_idle_and_wakes_with_its_files(start_service, each_backend):
    service = await start_service(isolation=each_backend, workspace_idle_minutes=0.5 / 60)
    workspace = await buy(service)

    assert await workspace.run("sleep 1.5; echo kept | tee kept; sleep 600 &") == "kept\n"
    await eventually(workspace.is_stopped)  # So asking for its health is not activity.

    async def is_billed():
        return (await workspace.get("/status")).json()["secondsLeft"] <= 1800 - 2

    await eventually(is_billed)
    assert (await workspace.get("/status")).json()["stopReason"] == "idle"
    assert await workspace.run("! pgrep sleep && cat kept") == "kept\n"


async def test_it_stops_when_its_time_is_spent_and_wakes_once_more_is_bought(service):
    workspace = await buy(service)
    await workspace.put("kept", "kept\n")
    await workspace.leave_seconds(service, 1)

    cut_short = await workspace.exec("sleep 600")
    spent = await workspace.exec("true")

    assert (cut_short.status_code, cut_short.json()["code"]) == (409, "workspace_stopped")
    assert cut_short.json()["stopReason"] == "time_spent"
    assert (spent.status_code, spent.json()["code"]) == (402, "time_spent")
    assert (await workspace.get("/status")).json()["secondsLeft"] == 0
    await extend(service, workspace, service.wallet().pay(PRICE))
    assert await workspace.run("cat kept") == "kept\n"


async def test_a_missing_disk_is_an_error_until_it_is_put_back(service, tmp_path):
    workspace = await buy(service)
    await workspace.put("kept", "kept")
    await workspace.ask("POST", "/restart")
    name = (await workspace.get("/status")).json()["workspaceId"]
    disk = service.settings.data_dir / "workspaces" / name

    disk.rename(tmp_path / "lost")
    missing, status = await workspace.get("/fs"), (await workspace.get("/status")).json()
    (tmp_path / "lost").rename(disk)

    assert (missing.status_code, missing.json()["code"]) == (410, "disk_missing")
    assert fitting("workspace", status)["stopReason"] == "disk_missing"
    assert (await workspace.get("/fs/kept")).text == "kept"


@pytest.mark.parametrize(
    ("seconds_left", "used_at", "expected"),
    [
        (1800, 1, False),
        (3600, 2, False),
        (1799.1234567, 2, True),
        (0, 2, True),
        (math.inf, 2, True),
    ],
)
def test_a_record_of_the_release_tells_whether_it_should_have_a_disk(
    seconds_left, used_at, expected
):
    row = SimpleNamespace(
        seconds_left=seconds_left, used_at=used_at, created_at=1, stop_reason=None
    )

    assert has_run(row) == expected


async def test_workspaces_leave_one_shot_calls_their_share(start_service):
    service = await start_service(slots=2)
    first, second = await buy(service), await buy(service)
    await first.run("true")
    before = service.revenue()

    unsold, unwoken = await asyncio.gather(
        order(service, service.wallet().pay(PRICE)), second.exec("true")
    )

    assert (unsold.status_code, unwoken.status_code, service.revenue()) == (503, 503, before)
    assert (await service.execute(program("print(1)"), service.wallet().pay())).json()[
        "output"
    ] == "1\n"
    await first.ask("POST", "/restart")
    await second.run("true")


@pytest.mark.slow
async def test_it_outlasts_a_restart_of_the_service_whose_log_never_has_its_url(
    chain, isolation, tmp_path
):
    given = on_chain(chain, tmp_path / "data", pool_mib=0, log_level="debug")
    async with in_process(chain, isolation, given) as service:
        workspace = await buy(service)
        await workspace.put("kept", b"still here")
        preview = await workspace.bridge()

    service = Service(chain, given)
    with as_process(["serve"], given, tmp_path / "log", forked=True):
        async with service.http:
            workspace = WorkspaceClient(workspace.url, service.http)
            assert (await workspace.get("/status")).json()["stopReason"] == "server_stopped"
            assert (await workspace.get("/fs/kept")).text == "still here"
            await workspace.start_server()
            assert await workspace.echoes("/app/socket")
            for path in ("/", "/app/a", "/missing", "/static/missing", "/exec", "/fs/missing"):
                await workspace.get(path)
            async with workspace.socket("/shell") as socket:
                await read_until(socket, "/sandbox")
            assert (await service.http.get(preview)).status_code == 200
            metrics = (await service.http.get("/metrics")).text

    kept = b"".join(file.read_bytes() for file in (tmp_path / "data").glob("*.*") if file.is_file())
    told = (tmp_path / "log").read_text() + metrics
    assert '"route":"bridge"' in told
    assert preview.split("/")[-2] not in told
    assert b"ws_" in kept
    assert workspace.url.rpartition("/")[2] not in told + kept.decode("latin-1")


@pytest.mark.postgres
async def test_any_replica_takes_a_request_to_the_one_with_the_workspace(
    start_service, chain, isolation, postgres, tmp_path
):
    port, shared = free_port(), {"database_url": postgres.new_database()}
    front = await start_service(**shared)
    shared |= {"pay_to": front.settings.pay_to, "public_url": front.url, "pool_mib": 0}
    given = on_chain(chain, tmp_path, port=port, private_url=f"http://127.0.0.1:{port}", **shared)

    async with in_process(chain, isolation, given) as keeper:
        workspace = WorkspaceClient((await buy(keeper)).url, front.http)
        assert workspace.url.startswith(front.url)
        await workspace.put("large", content := bytes(range(256)) * 20_000)
        reply = await workspace.get("/fs/large", headers={"origin": front.url})
        assert (reply.content, len(reply.headers.get_list("x-request-id"))) == (content, 1)
        assert (await workspace.ask("HEAD", "/fs/large")).headers["content-length"] == "5120000"
        assert (await workspace.get("/fs", headers={"origin": "null"})).status_code == 403
        await workspace.start_server()
        preview = WorkspaceClient((await workspace.bridge()).removesuffix("/"), front.http)
        assert (await preview.get("/a")).json()["path"] == "/a"
        assert await workspace.echoes("/app/socket")
        assert await preview.echoes("/socket")
        async with workspace.socket("/shell?launch=ls", origin=front.url) as socket:
            await read_until(socket, "large")
        assert (await extend(front, workspace, front.wallet().pay(PRICE))).json()[
            "secondsLeft"
        ] > 1800
        assert (len(disks(keeper)), len(disks(front))) == (1, 0)

    away = await workspace.get("/fs/large")
    assert (away.status_code, away.json()["code"]) == (503, "replica_down")


async def test_a_server_that_stops_answers_its_running_and_waiting_commands(
    chain, isolation, tmp_path
):
    async with client() as http:
        async with in_process(chain, isolation, on_chain(chain, tmp_path)) as service:
            workspace = WorkspaceClient((await buy(service)).url, http)
            running = asyncio.gather(*(workspace.exec("echo >>began; sleep 60") for _ in range(17)))

            async def have_begun():
                return (await workspace.get("/fs/began")).text == "\n" * 16

            await eventually(have_begun)

        answers = {(reply.status_code, reply.json()["code"]) for reply in await running}

    assert answers == {(409, "workspace_stopped")}
