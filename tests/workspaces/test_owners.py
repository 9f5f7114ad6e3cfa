"""A key's own workspaces, and `tollbox.Client` with them."""

import asyncio

import pytest

from harness.services import api_key
from tests.workspaces import clients
from tollbox import Client, SpendCapError, TollboxError

OWNED = "/api/agents/me/workspaces"


async def test_a_key_lists_and_gets_new_urls_for_its_own_workspaces_only(service):
    (_, mine), (_, other) = await service.agent(), await service.agent()
    first, second = [(await clients.order(service, mine)).json() for _ in range(2)]
    route = f"{OWNED}/{first['workspaceId']}/url"

    listed = await service.http.get(OWNED, headers=mine)
    renewed = (await service.http.post(route, headers=mine)).json()

    ids = [each["workspaceId"] for each in listed.json()["workspaces"]]
    assert ids == [second["workspaceId"], first["workspaceId"]]
    assert "/w/" not in listed.text
    assert (await service.http.get(OWNED, headers=other)).json() == {"workspaces": []}
    assert (await service.http.post(route, headers=other)).status_code == 404
    assert (await service.http.get(OWNED)).status_code == 401
    for url, status in ((first["url"], 404), (renewed["url"], 200)):
        assert (await service.http.get(f"{url}/status")).status_code == status


def work_in_one(client):
    workspace = client.buy_workspace("basic")
    workspace.write("a folder/ž?#.txt", "text")
    workspace.write("empty", b"")
    workspace.exec("var n = 6", "js", session="s")
    job = workspace.start("read n; cat a*/*; echo $n $A", env={"A": "b"})
    job.write("7\n")

    assert workspace.exec("n * 7", session="s").stdout == "42\n"
    workspace.reset("s")
    assert workspace.exec("n", "js", session="s").exception.name == "ReferenceError"
    assert (job.read(wait=60).output, job.read().output) == ("text7 b\n", "")
    assert workspace.start("sleep 60").kill().status == "killed"
    assert client.workspace(workspace.url).read("/sandbox/a folder/ž?#.txt") == b"text"
    with pytest.raises(TollboxError, match="404"):
        workspace.read("../status")
    with pytest.raises(TollboxError) as refused:
        workspace.read("a folder")
    assert refused.value.code == "is_a_folder"
    with pytest.raises(TollboxError, match="/sandbox"):
        workspace.write("/etc/a", "")
    many = workspace.exec("!mkdir -p out; cd out; touch $(seq 101)", session="p")
    assert (len(many.files), len(many.omitted_files)) == (100, 1)
    cut = workspace.start("sleep 60")
    workspace.stop()
    assert cut.read(wait=60).stop_reason == "restarted"
    assert client.extend(workspace.url).seconds_left > 3500
    with pytest.raises(SpendCapError):
        client.extend(workspace)
    return workspace


async def test_the_client_buys_uses_and_extends_one_with_a_wallet(service):
    key = service.wallet().account.key.hex()

    with Client(service.url, wallet_key=key, budget="0.10") as client:
        workspace = await asyncio.to_thread(work_in_one, client)
        await asyncio.to_thread(workspace.remove)

    assert (await service.http.get(f"{workspace.url}/status")).status_code == 404


async def test_the_client_lists_what_its_key_bought(service):
    _, header = await service.agent()

    with Client(service.url, api_key=api_key(header)) as client:
        await asyncio.to_thread(client.buy_workspace, "basic")
        [listed] = await asyncio.to_thread(client.workspaces)

    assert (listed.tier, listed.seconds_left) == ("basic", 1800)
