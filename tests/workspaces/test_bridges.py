"""Bridges to servers inside a workspace, and the previews that share them."""

import json
from urllib.parse import urlsplit

import httpx
import pytest
from litestar import Router
from websockets.exceptions import InvalidStatus

from app.workspaces.bridges import OWN_ROUTES
from app.workspaces.routes import guide, lifecycle, routing
from tests.workspaces.clients import WorkspaceClient, buy, client, open_socket
from tollbox.contract.workspaces import MAX_BRIDGES

DOMAIN = "previews.test"


@pytest.fixture(scope="module")
async def service(start_shared_service):
    return await start_shared_service(slots=8)


@pytest.fixture(scope="module")
async def serving(each_workspace):
    await each_workspace.start_server()
    await each_workspace.bridge()
    return each_workspace


@pytest.fixture(scope="module")
async def sold(bought):
    await bought.start_server()
    return bought


def pairs(reply):
    assert reply.json()["bridges"] == reply.json()["mappings"]
    return [(each["path"], each["target"]) for each in reply.json()["bridges"]]


async def test_a_request_crosses_with_its_path_query_and_body(serving):
    async def in_pieces():
        yield b"one "
        yield b"two"

    for content in (b"one two", in_pieces()):
        reply = await serving.ask("POST", "/app/a%2Fb/c/?status=201&x-mine=1", content=content)

        seen = reply.json()
        assert (reply.status_code, reply.headers["x-mine"]) == (201, "1")
        assert (seen["path"], seen["body"]) == ("/a%2Fb/c/?status=201&x-mine=1", "one two")
        assert seen["headers"]["host"] == "127.0.0.1:8000"


async def test_a_method_outside_the_http_standard_crosses_a_bridge_and_its_preview(serving, sold):
    preview = await sold.bridge("/dav")

    for url in (f"{serving.url}/app/a", f"{sold.url}/dav/a", f"{preview.rstrip('/')}/a"):
        async with client() as http:
            reply = await http.request("PROPFIND", f"{url}?status=207", content="<propfind/>")

        assert reply.status_code == 207, url
        assert (reply.json()["method"], reply.json()["body"]) == ("PROPFIND", "<propfind/>")


def test_the_reserved_paths_cover_every_route_of_a_workspace():
    """Otherwise a bridge could be made at a path where it would never be reached."""
    routes = [*routing.own_routes(), lifecycle.FOR_BOUGHT]

    served = {route.path.split("/")[1] for route in Router("/", route_handlers=routes).routes}

    assert {"exec", "fs", "shell"} < served <= OWN_ROUTES


async def test_an_answer_is_streamed(serving):
    async with serving.stream("/app/stream") as reply:
        lines = reply.aiter_lines()
        assert await anext(lines) == "first"
        await serving.put("go-on", b"")
        assert [line async for line in lines] == ["second"]


async def test_a_large_answer_arrives_whole(serving):
    await serving.run("seq 2000000 >large.txt")

    assert (await serving.get("/app/large.txt")).text.split() == [*map(str, range(1, 2000001))]


async def test_a_websocket_crosses_with_its_subprotocol(serving):
    async with serving.socket("/app/socket", subprotocols=["hmr"]) as socket:
        for message in ("žluť", bytes(range(256)) * 1000):
            await socket.send(message)
            assert await socket.recv() == message

    assert (socket.subprotocol, socket.close_code) == ("hmr", 1000)


async def test_the_longest_whole_prefix_wins(serving):
    await serving.bridge("/app/deep", "http://127.0.0.1:8000/inner")

    assert (await serving.get("/app/deep/a")).json()["path"] == "/inner/a"
    assert (await serving.get("/app/deeper")).json()["path"] == "/deeper"
    assert (await serving.get("/app")).json()["path"] == "/"
    assert (await serving.get("/apple")).status_code == 404
    assert (await serving.get("/app/deep/%2e%2e/a")).status_code == 400


async def test_a_target_is_a_port_of_the_workspace_not_of_the_host(serving):
    await serving.bridge("/host", f"http://127.0.0.1:{urlsplit(serving.url).port}")

    reply = await serving.get("/host/health")

    assert (reply.status_code, reply.json()["code"]) == (502, "nothing_listens")
    with pytest.raises(InvalidStatus):
        await serving.socket("/host/shell")


async def test_bridges_are_added_replaced_and_removed(local):
    async def add(path, target):
        return await local.ask("POST", "/bridges", json={"path": path, "target": target})

    assert pairs(await add("a", "localhost:1")) == [("/a", "http://127.0.0.1:1")]
    assert pairs(await add("/a/", "127.0.0.1:2/x")) == [("/a", "http://127.0.0.1:2/x")]
    for name in ("bridges", "mappings"):
        wanted = {name: [{"path": f"/{name}2/b", "target": "localhost:3"}]}
        replaced = await local.ask("PUT", "/bridges", json=wanted)
        assert pairs(replaced) == [(f"/{name}2/b", "http://127.0.0.1:3")]
    removed, again = [await local.ask("DELETE", "/bridges/mappings2/b") for _ in range(2)]

    assert (removed.json()["removed"], pairs(removed)) == ("/mappings2/b", [])
    assert (again.status_code, again.json()["path"]) == (404, "/mappings2/b")
    assert (await local.ask("POST", "/bridges", json={"path": "/a"})).status_code == 400


async def test_there_is_a_most_bridges(local):
    many = [{"path": f"/b{n}", "target": "localhost:1"} for n in range(MAX_BRIDGES + 1)]

    assert (await local.ask("PUT", "/bridges", json={"bridges": many[1:]})).status_code == 200
    assert (await local.ask("POST", "/bridges", json=many[0])).status_code == 400
    await local.ask("PUT", "/bridges", json={"bridges": []})


@pytest.mark.parametrize(
    "change",
    [
        *({"path": f"/{name}"} for name in sorted(OWN_ROUTES)),
        *({"path": path} for path in ("/fs/a", "//exec", "/EXEC", "/a/../exec", "/%65xec")),
        *({"target": f"http://{host}:8000"} for host in ("other.test", "localhost@other.test")),
        *({"target": each} for each in ("localhost.other.test", "file:///a", "localhost:65536")),
    ],
    ids=lambda change: next(iter(change.values())),
)
async def test_a_bridge_is_never_over_our_routes_or_to_another_host(local, change):
    bridge = {"path": "/app", "target": "http://127.0.0.1:8000"} | change

    reply = await local.ask("POST", "/bridges", json=bridge)

    assert reply.status_code == 400
    assert reply.json()["error"].startswith(next(iter(change)))


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/inner/next", "{base}/moved/next"),
        ("http://127.0.0.1:8000/inner", "{base}/moved"),
        ("/innermost", "/innermost"),
        ("https://other.test/inner", "https://other.test/inner"),
    ],
)
async def test_a_redirect_stays_on_the_bridge(sold, given, sent):
    await sold.bridge("/moved", "127.0.0.1:8000/inner")

    reply = await sold.get("/moved", params={"status": 302, "location": given})

    assert reply.headers["location"] == sent.format(base=urlsplit(sold.url).path)


async def test_an_inner_server_hears_no_secret_of_ours_and_cannot_speak_for_our_domain(
    service, sold
):
    preview, (_, key) = await sold.bridge(), await service.agent()
    wanted = {"set-cookie": "a=1; Path=/; Domain=localhost", "clear-site-data": "*"}
    secrets = key | {"payment-signature": "signed", "referer": sold.url}

    reply = await service.http.get(preview, params=wanted, headers=secrets | {"x-mine": "1"})
    service.http.cookies.clear()

    assert {name.lower() for name in secrets}.isdisjoint(reply.json()["headers"])
    assert reply.json()["headers"]["x-mine"] == "1"
    assert reply.headers["set-cookie"] == f"a=1; Path={urlsplit(preview).path.rstrip('/')}"
    assert "clear-site-data" not in reply.headers
    assert "allow-same-origin" not in reply.headers["content-security-policy"]


async def test_a_preview_reaches_its_server_and_gives_no_control(service, sold):
    preview = WorkspaceClient((await sold.bridge()).removesuffix("/"), service.http)

    assert sold.url.rpartition("/")[2] not in preview.url
    assert await preview.echoes("/socket")
    assert (await preview.exec("echo hi")).json()["path"] == "/exec"
    for route in ("/fs", "/bridges", "/status", "/llms.txt/"):
        assert (await preview.get(route)).json()["path"] == route
    assert (await service.http.get(preview.url.replace("/p/", "/w/"))).status_code == 404


async def test_a_preview_ends_when_revoked_renewed_or_pointed_elsewhere(service, sold):
    async def status(url):
        return (await service.http.get(url)).status_code

    async def share(method):
        listed = (await sold.ask(method, "/previews/shared")).json()["bridges"]
        return next(each["previewUrl"] for each in listed if each["path"] == "/shared")

    first = await sold.bridge("/shared")
    assert (await sold.bridge("/shared"), await status(first)) == (first, 200)
    assert (await share("DELETE"), await status(first)) == (None, 404)
    assert (await sold.get("/shared")).status_code == 200
    second = await share("POST")
    assert (await status(first), await status(second)) == (404, 200)
    await sold.bridge("/shared", "127.0.0.1:8000/admin")
    assert await status(second) == 404


@pytest.mark.parametrize(
    ("method", "route", "closes_bridge"),
    [("DELETE", "previews", False), ("POST", "previews", False), ("DELETE", "bridges", True)],
)
async def test_revoking_closes_open_connections(service, sold, method, route, closes_bridge):
    await sold.ask("DELETE", "/bridges/open")
    preview = await sold.bridge("/open")
    async with (
        open_socket(f"{preview}socket") as visitor,
        sold.socket("/open/socket") as owner,
        service.http.stream("GET", f"{preview}stream") as streamed,
    ):
        await sold.ask(method, f"/{route}/open")

        await visitor.wait_closed()
        assert (visitor.close_code, "revoked" in visitor.close_reason) == (1008, True)
        with pytest.raises(httpx.RemoteProtocolError):
            await streamed.aread()
        if closes_bridge:
            await owner.wait_closed()
        else:
            await owner.send("still open")
            assert await owner.recv() == "still open"


async def test_a_preview_without_its_slash_is_redirected(service, sold):
    preview = await sold.bridge()

    reply = await service.http.get(f"{preview.removesuffix('/')}?a=1")

    assert (reply.status_code, reply.headers["location"]) == (307, f"{urlsplit(preview).path}?a=1")


async def test_a_bridge_can_keep_its_previews_prefix(service, sold):
    preview = await sold.bridge("/vite")
    base = urlsplit(preview).path
    stripped = (await service.http.get(f"{preview}a")).json()
    wanted = {"path": "/vite", "target": "127.0.0.1:8000", "keepPrefix": True}

    await sold.ask("POST", "/bridges", json=wanted)
    await sold.bridge("/another")
    moved = await service.http.get(preview, params={"status": 302, "location": f"{base}b"})
    refused = await sold.ask("POST", "/bridges", json=wanted | {"target": "127.0.0.1:8000/a"})

    assert (stripped["path"], stripped["headers"]["x-forwarded-prefix"]) == ("/a", base[:-1])
    for url in (f"{preview}a", f"{sold.url}/vite/a"):
        assert (await service.http.get(url)).json()["path"] == f"{base}a"
    assert (moved.headers["location"], refused.status_code) == (f"{base}b", 400)


async def test_headers_that_are_for_one_hop_do_not_cross(sold):
    await sold.bridge()

    reply = await sold.get("/app/a", headers={"connection": "X-Hop", "x-hop": "1"})

    assert {"x-hop", "x-forwarded-prefix"}.isdisjoint(reply.json()["headers"])


async def test_the_guides_server_shares_only_a_subfolder(local):
    [topic] = [each for each in guide.topics(local.url) if each.route == "/bridges"]
    await local.put(".env", "secret")
    await local.put("site/index.html", "public")

    await local.run(json.loads(topic.examples[0].command.split("'")[1])["command"])
    await local.run("until curl -s 127.0.0.1:8000; do sleep 0.05; done")
    await local.bridge("/site")

    assert (await local.get("/site/")).text == "public"
    assert (await local.get("/site/.env")).status_code == 404


async def test_with_a_wildcard_domain_a_preview_has_a_host_of_its_own(start_service):
    service = await start_service(preview_domain=DOMAIN)
    workspace = await buy(service)
    await workspace.start_server()
    preview = urlsplit(await workspace.bridge())
    there = {"host": preview.netloc}

    assert preview.hostname.endswith(f".{DOMAIN}")
    for path in ("/assets/main", "/api/execute", f"{urlsplit(workspace.url).path}/fs"):
        assert (await service.http.get(path, headers=there)).json()["path"] == path
    ours = {"host": "127.0.0.1", "port": preview.port}
    async with open_socket(preview.geturl(), **ours) as socket:
        await socket.send("hello")
        assert await socket.recv() == "hello"
    for url in (f"{workspace.url}/fs", "/api/workspaces"):
        reply = await service.http.get(url, headers={"origin": f"http://{preview.netloc}"})
        assert reply.status_code == 403

    await workspace.ask("POST", "/restart")
    assert (await service.http.get("/", headers=there)).status_code == 503
    assert await workspace.is_stopped()
    await workspace.ask("DELETE", "/previews/app")
    assert (await service.http.get("/", headers=there)).status_code == 404
