"""Buying a workspace, its running time, and its end."""

import asyncio
import json

import pytest

from app.devnet.anvil import free_port
from app.http import contract
from app.http.replies import Reply
from app.workspaces.registry import Registry
from tests.rig.services import Shop, as_process, eventually, in_process, on_chain, program
from tests.rig.wallets import decoded
from tests.workspaces.spaces import PRICE, Space, buy, order, read_until


@pytest.fixture(scope="module")
async def shop(open_shared_shop):
    return await open_shared_shop(slots=16)


async def extend(shop, space, headers):
    known = (await space.get("/status")).json()["workspaceId"]
    return await shop.http.post(f"/api/workspaces/{known}/extend", headers=headers)


def disks(shop):
    return {disk.name for disk in (shop.settings.data_dir / "workspaces").iterdir()}


async def test_x402_buys_a_workspace_and_more_time(shop):
    wallet, before = shop.wallet(), shop.takings()

    quote = await order(shop, {})
    sale = (await order(shop, wallet.pay(PRICE))).json()
    space = Space(sale["url"], shop.http)
    second_quote, payment = await extend(shop, space, {}), wallet.pay(PRICE)
    extended, replayed = [await extend(shop, space, payment) for _ in range(2)]

    for reply in (quote, second_quote):
        terms = decoded(reply.headers["payment-required"])
        assert (reply.status_code, terms["accepts"][0]["amount"]) == (402, str(PRICE))
        assert space.url.rpartition("/")[2] not in json.dumps(terms) + reply.text
    assert contract.check("workspace", sale)["secondsLeft"] == 1800
    assert extended.json()["secondsLeft"] == replayed.json()["secondsLeft"] == 3600
    assert "url" not in extended.json()
    assert shop.takings() - before == 2 * PRICE
    assert await space.run("echo hi") == "hi\n"
    assert contract.check("workspace", (await space.get("/status")).json())["state"] == "running"


async def test_credit_buys_them_too(shop):
    _, key = await shop.agent(funds=2 * PRICE + 1)

    sale = (await order(shop, key, "standard")).json()
    space = Space(sale["url"], shop.http)
    extended, unfunded = [await extend(shop, space, key) for _ in range(2)]

    assert (sale["tier"], sale["balance"]) == ("standard", 0.050001)
    assert (extended.json()["balance"], unfunded.status_code) == (0.000001, 402)
    assert (await space.get("/status")).json()["secondsLeft"] == 3600


async def test_deleting_removes_its_url_previews_and_disk_and_sells_no_more_time(shop):
    space = await buy(shop)
    known, preview = (await space.get("/status")).json()["workspaceId"], await space.bridge()
    async with space.socket("/shell") as socket:
        await read_until(socket, "/sandbox")
        assert known in disks(shop)

        assert (await space.ask("DELETE", "")).json() == {"success": True, "deleted": True}
        await socket.wait_closed()

    before, payment = shop.takings(), shop.wallet().pay(PRICE)
    late = await shop.http.post(f"/api/workspaces/{known}/extend", headers=payment)
    for reply in (await space.get("/health"), await shop.http.get(preview), late):
        assert reply.status_code == 404
    assert known not in disks(shop)
    assert shop.takings() == before


async def test_a_lost_answer_is_recovered_by_its_payer_with_a_new_url(shop, monkeypatch):
    wallet, before, lost, real = shop.wallet(), shop.takings(), [], Reply.__call__
    has_left = asyncio.Event()

    async def lose(reply, scope, receive, send):
        monkeypatch.undo()

        async def keep(message):
            lost.append(message.get("body", b""))

        await real(reply, scope, receive, keep)
        while (await receive())["type"] != "http.disconnect":
            pass
        await asyncio.sleep(0.05)
        has_left.set()

    monkeypatch.setattr(Reply, "__call__", lose)
    first = asyncio.create_task(order(shop, payment := wallet.pay(PRICE)))
    await eventually(lambda: lost)
    first.cancel()
    await has_left.wait()
    unseen = json.loads(b"".join(lost))

    replay = await order(shop, payment)
    recovered = (await order(shop, wallet.pay(PRICE))).json()

    assert "/w/" not in replay.text
    assert recovered["workspaceId"] == unseen["workspaceId"]
    assert (await shop.http.get(f"{unseen['url']}/health")).status_code == 404
    assert await Space(recovered["url"], shop.http).run("echo mine") == "mine\n"
    assert shop.takings() - before == PRICE


async def test_a_replayed_payment_neither_shows_nor_rotates_the_url(shop):
    wallet, key = shop.wallet(), {"Idempotency-Key": "one"}
    payment = wallet.pay(PRICE) | key
    first = (await order(shop, payment)).json()

    replay = await order(shop, payment)
    assert "/w/" not in replay.text
    assert (await shop.http.get(f"{first['url']}/health")).status_code == 200

    again = (await order(shop, wallet.pay(PRICE) | key)).json()
    assert again["workspaceId"] == first["workspaceId"]
    assert (await shop.http.get(f"{first['url']}/health")).status_code == 404


async def test_it_stops_when_idle_and_wakes_with_its_files(open_shop, each_backend):
    shop = await open_shop(walls=each_backend, workspace_idle_minutes=0.5 / 60)
    space = await buy(shop)

    assert await space.run("sleep 1.5; echo kept | tee kept; sleep 600 &") == "kept\n"
    await eventually(space.is_stopped)  # So asking for its health is not activity.

    async def is_billed():
        return (await space.get("/status")).json()["secondsLeft"] <= 1800 - 2

    await eventually(is_billed)
    assert await space.run("! pgrep sleep && cat kept") == "kept\n"


async def test_it_stops_when_its_time_is_spent_and_wakes_once_more_is_bought(shop):
    space = await buy(shop)
    await space.put("kept", "kept\n")
    await space.ask("POST", "/restart")
    status = (await space.get("/status")).json()
    with shop.database() as database:
        await Registry(database, 0).spend(status["workspaceId"], status["secondsLeft"] - 1)

    cut_short = await space.exec("sleep 600")
    spent = await space.get("/fs/kept")

    assert (cut_short.status_code, cut_short.json()["code"]) == (409, "workspace_stopped")
    assert (spent.status_code, spent.json()["code"]) == (402, "time_spent")
    assert (await space.get("/status")).json()["secondsLeft"] == 0
    await extend(shop, space, shop.wallet().pay(PRICE))
    assert (await space.get("/fs/kept")).text == "kept\n"


async def test_it_is_removed_after_its_retention_but_not_while_it_runs(open_shop, monkeypatch):
    shop = await open_shop(workspace_days=0.5 / 86400)
    with monkeypatch.context() as patch:  # Else it could be gone before it is first used.
        patch.setattr(Registry, "is_expired", lambda *_: False)
        space = await buy(shop)
        await space.run("true")

    assert await space.run("sleep 1.5; echo ran") == "ran\n"
    assert disks(shop)
    await space.ask("POST", "/restart")

    await eventually(lambda: not disks(shop))
    assert (await space.get("/health")).status_code == 404


async def test_workspaces_leave_one_shot_calls_their_share(open_shop):
    shop = await open_shop(slots=2)
    first, second = await buy(shop), await buy(shop)
    await first.run("true")
    before = shop.takings()

    unsold, unwoken = await asyncio.gather(
        order(shop, shop.wallet().pay(PRICE)), second.exec("true")
    )

    assert (unsold.status_code, unwoken.status_code, shop.takings()) == (503, 503, before)
    assert (await shop.execute(program("print(1)"), shop.wallet().pay())).json()["output"] == "1\n"
    await first.ask("POST", "/restart")
    await second.run("true")


async def test_it_outlasts_a_restart_of_the_service_whose_log_never_has_its_url(
    chain, walls, tmp_path
):
    given = on_chain(chain, tmp_path / "data", pool_mib=0, log_level="debug")
    async with in_process(chain, walls, given) as shop:
        space = await buy(shop)
        await space.put("kept", b"still here")
        preview = await space.bridge()

    shop = Shop(chain, given)
    with as_process(["dev"], given, tmp_path / "log"):
        async with shop.http:
            space = Space(space.url, shop.http)
            assert (await space.get("/fs/kept")).text == "still here"
            await space.start_server()
            assert await space.echoes("/app/socket")
            for path in ("/", "/app/a", "/missing", "/static/missing", "/exec", "/fs/missing"):
                await space.get(path)
            async with space.socket("/shell") as socket:
                await read_until(socket, "/sandbox")
            assert (await shop.http.get(preview)).status_code == 200
            metrics = (await shop.http.get("/metrics")).text

    kept = b"".join(file.read_bytes() for file in (tmp_path / "data").glob("*.*") if file.is_file())
    told = (tmp_path / "log").read_text() + metrics
    assert '"route":"bridge"' in told
    assert preview.split("/")[-2] not in told
    assert b"ws_" in kept
    assert space.url.rpartition("/")[2] not in told + kept.decode("latin-1")


@pytest.mark.postgres
async def test_any_replica_takes_a_request_to_the_one_with_the_workspace(
    open_shop, chain, walls, postgres, tmp_path
):
    port, shared = free_port(), {"database_url": postgres.new_database()}
    front = await open_shop(**shared)
    shared |= {"pay_to": front.settings.pay_to, "public_url": front.url, "pool_mib": 0}
    given = on_chain(chain, tmp_path, port=port, private_url=f"http://127.0.0.1:{port}", **shared)

    async with in_process(chain, walls, given) as keeper:
        space = Space((await buy(keeper)).url, front.http)
        assert space.url.startswith(front.url)
        await space.put("large", content := bytes(range(256)) * 20_000)
        reply = await space.get("/fs/large", headers={"origin": front.url})
        assert (reply.content, len(reply.headers.get_list("x-request-id"))) == (content, 1)
        assert (await space.ask("HEAD", "/fs/large")).headers["content-length"] == "5120000"
        assert (await space.get("/fs", headers={"origin": "null"})).status_code == 403
        await space.start_server()
        preview = Space((await space.bridge()).removesuffix("/"), front.http)
        assert (await preview.get("/a")).json()["path"] == "/a"
        assert await space.echoes("/app/socket")
        assert await preview.echoes("/socket")
        async with space.socket("/shell?launch=ls", origin=front.url) as socket:
            await read_until(socket, "large")
        assert (await extend(front, space, front.wallet().pay(PRICE))).json()["secondsLeft"] > 1800
        assert (len(disks(keeper)), len(disks(front))) == (1, 0)

    away = await space.get("/fs/large")
    assert (away.status_code, away.json()["code"]) == (503, "replica_down")
