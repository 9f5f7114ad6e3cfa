"""What the secret URL is kept from, and what ends when it is taken back."""

import asyncio
import ssl
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest

from app.devnet.anvil import free_port
from app.workspaces.routes import proxy
from harness.services import eventually, in_process, on_chain
from tests.support.volumes import run
from tests.workspaces.clients import WorkspaceClient, open_socket, order, read_until


@pytest.fixture(scope="module")
async def service(start_shared_service):
    return await start_shared_service(slots=16)


async def buy_with(service, key, through=None):
    sale = (await order(service, key)).raise_for_status().json()
    return WorkspaceClient(sale["url"], (through or service).http), sale["workspaceId"]


async def renew(service, key, name):
    reply = await service.http.post(f"/api/agents/me/workspaces/{name}/url", headers=key)
    return WorkspaceClient(reply.raise_for_status().json()["url"], service.http)


@asynccontextmanager
async def opening_everything(workspace, http):
    """Checks, after its block, that all of it has ended."""
    await workspace.start_server()
    await workspace.run("truncate -s 60M large")
    await workspace.start("sleep 600")
    preview = await workspace.bridge()
    async with AsyncExitStack() as stack:
        opened = stack.enter_async_context
        sockets = [await opened(workspace.socket(path)) for path in ("/shell", "/app/socket")]
        sockets.append(await opened(open_socket(f"{preview}socket")))
        await read_until(sockets[0], "/sandbox")
        events = {"json": {"command": "sleep 600"}, "headers": {"accept": "text/event-stream"}}
        streams = [
            await opened(workspace.stream("/app/stream")),
            await opened(workspace.stream("/fs/large")),
            await opened(http.stream("POST", f"{workspace.url}/exec", **events)),
        ]
        yield
        async with asyncio.timeout(30):
            for socket in sockets:
                await socket.wait_closed()
            for stream in streams:
                with pytest.raises(httpx.TransportError):
                    await stream.aread()
    assert (await http.get(preview)).status_code == 404
    assert (await workspace.get("/status")).status_code == 404


async def check_nothing_runs(workspace):
    [job] = (await workspace.get("/exec/jobs")).json()["jobs"]
    assert (job["status"], job["stopReason"]) == ("stopped", "url_replaced")
    assert await workspace.run("! pgrep -f 'slee[p]|serve[r].py' && ls large") == "large\n"


async def test_a_new_url_ends_all_that_the_old_one_opened(service):
    _, key = await service.agent()
    workspace, name = await buy_with(service, key)

    async with opening_everything(workspace, service.http):
        renewed = await renew(service, key, name)

    await check_nothing_runs(renewed)


async def test_a_request_that_began_under_the_old_url_cannot_finish(service):
    _, key = await service.agent()
    workspace, name = await buy_with(service, key)
    may_finish = asyncio.Event()

    async def slowly():
        yield b"x" * 100_000
        await may_finish.wait()

    writing = asyncio.create_task(workspace.ask("PUT", "/fs/late", content=slowly()))
    await eventually(workspace.is_running)
    renewed = await renew(service, key, name)
    may_finish.set()
    await asyncio.gather(writing, return_exceptions=True)

    assert (await renewed.get("/fs/late")).status_code == 404


async def test_a_rotated_key_takes_its_workspaces_urls_with_it(service):
    (_, key), (_, other_key) = await service.agent(), await service.agent()
    (workspace, name), (other, _) = await buy_with(service, key), await buy_with(service, other_key)

    async with opening_everything(workspace, service.http):
        rotated = (await service.http.post("/api/agents/rotate", headers=key)).json()

    key = {"Authorization": f"Bearer {rotated['apiKey']}"}
    await check_nothing_runs(await renew(service, key, name))
    assert (await other.get("/status")).status_code == 200


@pytest.mark.slow
async def test_a_revoked_key_does_too(service):
    agent, key = await service.agent()
    workspace, _ = await buy_with(service, key)

    async with opening_everything(workspace, service.http):
        await service.command("agents", "revoke", agent)


async def test_the_operator_reaches_a_revoked_keys_workspace(service):
    agent, key = await service.agent()
    workspace, name = await buy_with(service, key)
    await workspace.put("kept", "mine")

    said = await service.command("agents", "revoke", agent)
    url = await service.command("agents", "workspace-url", name)

    assert f"tollbox agents workspace-url {name}" in said.stdout
    renewed = WorkspaceClient(url.stdout.strip(), service.http)
    await eventually(renewed.is_stopped)
    assert (await renewed.get("/fs/kept")).text == "mine"
    assert (await workspace.get("/status")).status_code == 404


@asynccontextmanager
async def two_replicas(start_service, chain, isolation, postgres, folder, **private):
    """The first forwards to the second."""
    port, shared = private.pop("port", free_port()), {"database_url": postgres.new_database()}
    front = await start_service(**shared, pool_mib=0)
    shared |= {"pay_to": front.settings.pay_to, "public_url": front.url, "pool_mib": 0}
    private = {"private_url": f"http://127.0.0.1:{port}"} | private
    given = on_chain(chain, folder, port=port, **private, **shared)
    async with in_process(chain, isolation, given) as keeper:
        yield front, keeper


@pytest.mark.postgres
async def test_a_new_url_from_another_replica_ends_it_all_too(
    start_service, chain, isolation, postgres, tmp_path
):
    async with two_replicas(start_service, chain, isolation, postgres, tmp_path) as (front, keeper):
        _, key = await front.agent()
        workspace, name = await buy_with(keeper, key, through=front)

        async with opening_everything(workspace, front.http):
            renewed = await renew(front, key, name)

        await check_nothing_runs(renewed)


@pytest.mark.postgres
async def test_time_is_sold_only_if_the_replica_with_the_disk_can_start_it(
    start_service, chain, isolation, postgres, tmp_path
):
    async with two_replicas(start_service, chain, isolation, postgres, tmp_path) as (front, keeper):
        _, key = await front.agent(funds=150_000)
        _, name = await buy_with(keeper, key)
        route, key = f"/api/workspaces/{name}/extend", key | {"origin": "https://shop.test"}

        sold = await front.http.post(route, headers=key)
        (tmp_path / "workspaces" / name).write_bytes(b"damaged" * 1000)
        damaged = await front.http.post(route, headers=key)
    away = await front.http.post(route, headers=key)

    assert sold.headers.get_list("access-control-allow-origin") == ["*"]
    assert [each.status_code for each in (sold, damaged, away)] == [200, 503, 503]
    assert (await front.http.get("/api/agents/me", headers=key)).json()["balance"] == 0.05


@asynccontextmanager
async def behind_tls(folder, port, name):
    """Serves `port` over TLS, with a certificate for `name`. Gives its own port."""
    files = (folder / "certificate", folder / "key")
    subject = ("-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}")
    kind = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
    run("openssl", "req", "-x509", *kind, *subject, "-out", files[0], "-keyout", files[1])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*files)

    async def copy(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    async def serve(reader, writer):
        inner = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, inner[1]), copy(inner[0], writer), return_exceptions=True)

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as server:
        yield server.sockets[0].getsockname()[1]


@pytest.mark.postgres
@pytest.mark.parametrize(("name", "status"), [("localhost", 200), ("other.test", 502)])
async def test_an_https_private_url_is_reached_by_verified_tls(
    start_service, chain, isolation, postgres, tmp_path, monkeypatch, name, status
):
    monkeypatch.setattr(proxy, "_trusted", ssl.create_default_context, raising=False)  # Uncached.
    async with behind_tls(tmp_path, port := free_port(), name) as outer:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
        parts = (start_service, chain, isolation, postgres, tmp_path / "data")
        private = {"port": port, "private_url": f"https://localhost:{outer}"}
        async with two_replicas(*parts, **private) as (front, keeper):
            workspace, _ = await buy_with(keeper, (await front.agent())[1], through=front)

            assert (await workspace.get("/status")).status_code == status
            if status == 200:
                async with workspace.socket("/shell") as socket:
                    await read_until(socket, "/sandbox")


@pytest.mark.parametrize(
    "headers",
    [
        *({"sec-fetch-dest": kind} for kind in ("iframe", "frame", "embed", "object")),
        {"accept": "text/html,application/xhtml+xml"},
    ],
    ids=str,
)
async def test_a_bridge_that_is_shown_as_a_page_leads_to_its_preview(bought, headers):
    preview = await bought.bridge()

    reply = await bought.get("/app/a.html", headers=headers)

    assert (reply.status_code, reply.headers.get("location")) == (307, f"{preview}a.html")


async def test_a_bridges_server_cannot_loosen_or_report_on_a_page_at_the_secret_url(bought):
    await bought.start_server()
    await bought.bridge()
    reporting = "default-src 'none'; report-uri https://other.test"
    wanted = {f"content-security-policy{end}": reporting for end in ("", "-report-only")}

    reply = await bought.get("/app/a", params=wanted)

    assert reply.headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert "other.test" not in str(reply.headers)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        *(("DELETE", path) for path in ("/fs/..", "/fs/a/../..?recursive=1", "/bridges/..")),
        ("POST", "/fs/../restart?mkdir=1"),
        ("POST", "/fs/../exec?append=1"),
        ("DELETE", "/fs/../bridges/app?recursive=1"),
    ],
)
async def test_a_path_that_climbs_out_of_its_route_does_nothing(service, method, path):
    workspace, _ = await buy_with(service, (await service.agent())[1])
    await workspace.bridge()

    reply = await workspace.ask(method, path, content=b'{"command": "true"}' * ("exec" in path))

    assert reply.status_code == 400
    assert len((await workspace.get("/bridges")).json()["bridges"]) == 1
    await workspace.remove()
