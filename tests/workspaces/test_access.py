"""Who may use a workspace's routes, and what its pages are sent with."""

from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus

from tests.workspaces.clients import WorkspaceClient, open_socket, read_until

ROUTES = [
    *(("POST", "/exec"), ("GET", "/fs"), ("PUT", "/fs/a"), ("POST", "/mcp"), ("GET", "/bridges")),
    *(("POST", "/restart"), ("DELETE", "/"), ("OPTIONS", "/exec"), ("GET", "/llms.txt")),
]


def origin_of(workspace):
    return f"http://{urlsplit(workspace.url).netloc}"


@pytest.mark.parametrize("origin", ["null", "https://other.test", "http://localhost:1", "{}.test"])
async def test_a_page_from_another_origin_is_refused(either, origin):
    origin = origin.format(origin_of(either))

    for method, path in ROUTES:
        reply = await either.ask(method, path, headers={"origin": origin})
        assert (reply.status_code, reply.json()["code"]) == (403, "foreign_origin")
        assert "access-control-allow-origin" not in reply.headers
    with pytest.raises(InvalidStatus, match="403"):
        await either.socket("/shell", origin=origin)


async def test_the_rest_of_the_service_is_open_to_a_page_with_no_origin(service):
    reply = await service.http.post("/api/execute", headers={"origin": "null"})

    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (402, "*")


@pytest.mark.parametrize("spelling", ["//w/", "/%77/"])
async def test_another_spelling_of_the_url_does_not_open_it_to_other_origins(bought, spelling):
    other = WorkspaceClient(bought.url.replace("/w/", spelling), bought._http)

    assert (await other.get("/status", headers={"origin": "https://other.test"})).status_code == 404


@pytest.mark.parametrize("path", ["/browse", "/shell", "/fs/a", "/status"])
async def test_a_browser_with_a_wrong_secret_gets_a_page(service, path):
    reply = await service.http.get(f"/w/wrong{path}", headers={"sec-fetch-dest": "document"})

    assert (reply.status_code, reply.headers["content-type"][:9]) == (404, "text/html")


async def test_a_preview_is_served_only_at_its_own_host(local):
    await local.bridge()

    assert (await local.get("/(preview)")).status_code == 404


async def test_our_own_pages_are_let_in(either):
    assert (await either.get("/fs", headers={"origin": origin_of(either)})).status_code == 200
    async with either.socket("/shell", origin=origin_of(either)) as socket:
        await read_until(socket, "/sandbox")


@pytest.mark.parametrize("name", ["rebound.test", "localhost.rebound.test", "a.localhost"])
async def test_a_local_workspace_answers_only_to_loopback_names(local, name):
    port = urlsplit(local.url).port
    there = f"http://{name}:{port}"

    for method, path in [*ROUTES, ("GET", "/any-bridge")]:
        reply = await local.ask(method, path, headers={"host": f"{name}:{port}", "origin": there})
        assert (reply.status_code, reply.json()["code"]) == (403, "foreign_host")
    with pytest.raises(InvalidStatus, match="403"):
        await open_socket(f"{there}/shell", host="127.0.0.1", port=port, origin=there)


async def test_a_local_bridge_refuses_other_sites_too(local):
    await local.bridge()

    assert (await local.get("/app", headers={"origin": "https://other.test"})).status_code == 403


async def test_a_wrong_secret_finds_nothing(service, bought):
    known = (await bought.get("/status")).json()["workspaceId"]

    for url in (bought.url[:-1], f"{bought.url}x", "/w/", f"/w/{known}"):
        assert (await service.http.get(f"{url}/fs")).status_code == 404


@pytest.mark.parametrize("path", ["", "/", "/browse", "/shell", "/browse/missing"])
async def test_a_page_cannot_be_framed_and_sends_no_referrer(either, path):
    reply = await either.get(path)

    assert reply.status_code == (404 if "missing" in path else 200)
    assert reply.headers["content-type"].startswith("text/html")
    policy = set(reply.headers["content-security-policy"].split("; "))
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} < policy
    assert reply.headers["referrer-policy"] == "no-referrer"
    assert reply.headers["cache-control"] == "no-store"


async def test_the_guide_names_this_workspaces_own_url(either):
    llms, landing = await either.get("/llms.txt"), await either.get("/")

    assert llms.headers["content-type"].startswith("text/plain")
    for route in ("exec", "fs", "mcp", "bridges"):
        assert f"{either.url}/{route}" in llms.text
        assert f"{either.url}/{route}" in landing.text


@pytest.mark.parametrize(
    ("site", "asks"),
    [
        ("same-origin", False),
        ("none", False),
        ("same-site", True),
        ("cross-site", True),
        ("", True),
    ],
)
async def test_a_launch_is_asked_about_unless_it_is_the_users_own(local, site, asks):
    headers = {"sec-fetch-site": site} if site else {}

    page = await local.get("/shell?launch=ls", headers=headers)

    assert ('id="question"' in page.text) == asks


async def test_a_typed_address_may_be_another_sites_redirect(local):
    page = await local.get("/shell?launch=touch+x", headers={"sec-fetch-site": "none"})

    assert 'id="question"' in page.text
