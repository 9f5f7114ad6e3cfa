"""Workspaces' released names. Delete this file if you delete `app/workspaces`."""

import httpx
import pytest

from tests.released.by_hand import wired_by_hand
from tests.released.manifest import differences, entries, old

WORKSPACES = entries("workspaces")


@pytest.mark.parametrize("module", WORKSPACES)
def test_every_name_is_there_and_takes_the_same_arguments(module):
    old("workspaces.estate")  # NewWorkspace's `estate` comes from a path that is gone.

    assert differences(module, WORKSPACES[module]) == {}


async def with_doors(it, stack, routes):
    """Also leaves the doors' parts in `it.inside`."""
    application, doors = old("api.edge:application"), old("api.workspace.doors")
    lifecycle, ledger, settings = old("api.workspace.lifecycle"), it.rail.ledger, it.settings
    machine = old("workspaces.workspace:Machine")(
        it.engine.pool.backend,
        it.engine.capacity,
        old("workspaces.registry:Registry")(ledger.database, 60),
        old("workspaces.egress:Egress")(""),
        settings.data_dir / "workspaces",
        60,
    )
    estate = old("workspaces.estate:Estate")(machine, ledger.replica.node)
    await stack.enter_async_context(estate)
    own = [
        *old("api.workspace.files:ROUTES"),
        *old("web.workspace.pages:routes")(settings),
        *lifecycle.ROUTES,
        *lifecycle.owner_routes(estate=estate),
    ]
    bridges = old("workspaces.bridges:Bridges")(ledger.database)
    it.inside = (application(own), estate, bridges, doors.Previews(settings.url, None))
    service = application(routes + lifecycle.shop_routes(it.till, estate, it.offers, settings))
    return doors.ServiceDoor(service, ledger.replica, settings.url, *it.inside)


async def buy(service):
    _, key = await service.agent()
    return (await service.http.post("/api/workspaces", json={"tier": "basic"}, headers=key)).json()


async def test_the_doors_lead_to_a_workspaces_own_routes(chain, isolation, tmp_path):
    async with wired_by_hand(chain, isolation, tmp_path, with_doors) as service:
        http, bought = service.http, await buy(service)
        url, foreign = bought["url"], {"Origin": "https://other.example"}
        record = await service.inside[1].registry.get(bought["workspaceId"])
        door = old("api.workspace.doors:LocalDoor")(record, "http://localhost", *service.inside)

        assert (await http.put(f"{url}/fs/a%20b/c.txt", content="hello")).is_success
        assert (await http.get(f"{url}/fs/a%20b/c.txt")).text == "hello"
        assert (await http.get(url)).headers["content-type"].startswith("text/html")
        assert (await http.get(f"{url}/status", headers=foreign)).status_code == 403
        assert (await http.get("/w/wrong/status")).status_code == 404
        async with httpx.AsyncClient(transport=httpx.ASGITransport(door)) as local:
            assert (await local.get("http://localhost/health")).json()["state"] == "running"
            assert (await local.get("http://other.example/health")).status_code == 403


async def test_open_for_sale_gives_the_routes_and_the_door(chain, isolation, tmp_path):
    async def with_workspaces(it, stack, routes):
        opening = old("server.workspaces:open_for_sale")
        selling, door = await opening(stack, it.settings, it.till, it.engine, it.offers)
        return door(old("api.edge:application")(routes + selling))

    async with wired_by_hand(chain, isolation, tmp_path, with_workspaces) as service:
        status = await service.http.get(f"{(await buy(service))['url']}/status")

        assert status.json()["state"] == "stopped"
        assert service.offers.workspace["basic"].url == f"{service.settings.url}/api/workspaces"
