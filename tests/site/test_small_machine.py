"""A tier that does not fit the machine is offered nowhere, and ordering it is a free 400."""

import base64
import json

import pytest

from harness.services import program


@pytest.fixture(scope="module")
async def small(start_shared_service):
    """It fits a standard run, and a basic workspace, since workspaces get half of the slots."""
    return await start_shared_service(slots=3, prices="0.02,premium=0.77")


@pytest.fixture(scope="module")
async def smallest(start_shared_service):
    return await start_shared_service(slots=1, prices="0.77,basic=0.02")


async def mcp(service, method, headers=None, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return (await service.http.post("/mcp", json=message, headers=headers)).json()["result"]


async def everything_said(service):
    pages = ("/", "/docs", "/llms.txt", "/openapi.json", "/health.json")
    said = {path: (await service.http.get(path)).text for path in pages}
    for path in ("/api/execute", "/api/workspaces"):
        quote = await service.http.get(path)
        said[path] = (
            quote.text + base64.b64decode(quote.headers.get("payment-required", "")).decode()
        )
    said["tools"] = json.dumps(await mcp(service, "tools/list"))
    said["terms"] = json.dumps(await mcp(service, "tools/call", name="execute", arguments={}))
    return said


def where(word, said):
    return [place for place, text in said.items() if word in text]


async def test_no_document_names_a_tier_that_does_not_fit_or_its_price(small, smallest):
    said, least = await everything_said(small), await everything_said(smallest)

    assert where("premium", said) == where("0.77", said) == where("0.77", least) == []
    assert where('"standard"', least) == []
    assert {"/llms.txt", "/api/execute", "tools"} <= set(where("standard", said))


@pytest.mark.parametrize("tier", ["premium", " Premium", "gold"])
async def test_ordering_it_is_a_free_400_that_names_the_tiers_on_offer(small, tier):
    order, (_, key) = program("1", tier=tier), await small.agent()

    replies = [await small.execute(order, by) for by in (None, key, small.wallet().pay(770_000))]
    called = await mcp(small, "tools/call", key, name="execute", arguments=order)

    assert ([each.status_code for each in replies], small.revenue()) == ([400] * 3, 0)
    for error in (*(each.json() for each in replies), called["structuredContent"]):
        assert "basic, standard" in error["message"]
        assert "premium" not in error["message"]


async def test_a_workspace_must_fit_the_share_that_workspaces_get(small):
    _, key = await small.agent()

    reply = await small.http.post("/api/workspaces", json={"tier": "standard"}, headers=key)

    assert (reply.status_code, "basic" in reply.json()["message"]) == (400, True)
    schemas = (await small.http.get("/openapi.json")).json()["components"]["schemas"]
    assert schemas["workspace-request"]["properties"]["tier"]["enum"] == ["basic"]
    example = schemas["workspace-request"]["examples"][0]
    assert (await small.http.post("/api/workspaces", json=example)).status_code == 402


async def test_a_machine_that_fits_no_workspace_lists_none_for_sale(smallest):
    assert where("POST /api/workspaces", await everything_said(smallest)) == []


async def test_routes_that_choose_the_tier_choose_one_that_fits(smallest):
    agent, key = await smallest.agent()
    job = {"code": "print(1)", "language": "python"}

    async def record(**more):
        body = job | {"agentId": agent} | more
        return await smallest.http.post("/api/sandbox/execute", json=body, headers=key)

    called = await mcp(smallest, "tools/call", key, name="execute", arguments=job)

    assert called["structuredContent"].get("output") == "1\n"
    assert (await record()).json()["charged"] == 0.02
    assert (await record(timeoutSecs=100)).status_code == 400
