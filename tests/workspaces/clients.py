"""A workspace as its user sees it, and the three ways to get one."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
from websockets.asyncio.client import connect

from app.devnet.anvil import free_port
from app.sandbox.tiers import TIERS
from app.server.listener import listening
from app.settings import read_settings
from app.workspaces.local import open_local
from app.workspaces.workspace_registry import Registry
from harness.services import as_process, variables

PRICE = 50_000
CONFIRMED = {"X-Confirm": "remove"}


def client(url=""):
    return httpx.AsyncClient(base_url=url, timeout=150, trust_env=False)


def open_socket(url, **options):
    return connect(url.replace("http", "ws", 1), proxy=None, open_timeout=60, **options)


async def read_until(socket, wanted):
    """What a shell shows, up to and with `wanted`."""
    screen = b""
    async with asyncio.timeout(60):
        while wanted.encode() not in screen:
            screen += await socket.recv()
    return screen.decode(errors="replace")


class WorkspaceClient:
    def __init__(self, url, http):
        self.url, self._http = url, http

    async def ask(self, method, path, **options):
        return await self._http.request(method, self.url + path, **options)

    async def get(self, path, **options):
        return await self.ask("GET", path, **options)

    def stream(self, path):
        return self._http.stream("GET", self.url + path)

    def socket(self, path, **options):
        return open_socket(self.url + path, **options)

    async def exec(self, command, **fields):
        return await self.ask("POST", "/exec", json={"command": command, **fields})

    async def run(self, command, **fields):
        """The output of a command that must succeed."""
        answer = (await self.exec(command, **fields)).json()
        assert answer.get("exitCode") == 0, answer
        return answer["stdout"]

    async def cell(self, code, session="main", **fields):
        return (await self.exec(code, session=session, **fields)).raise_for_status().json()

    async def start(self, command, **fields):
        """Starts a job, and returns its route."""
        reply = await self.exec(command, background=True, **fields)
        return f"/exec/jobs/{reply.raise_for_status().json()['jobId']}"

    async def read(self, job, **query):
        return (await self.get(job, params=query)).raise_for_status().json()

    async def read_until(self, job, wanted):
        async with asyncio.timeout(60):
            while wanted not in (state := await self.read(job, waitSecs=0.05))["output"]:
                pass
        return state

    async def put(self, path, content):
        (await self.ask("PUT", f"/fs/{path}", content=content)).raise_for_status()

    async def remove(self):
        return (await self.ask("DELETE", "", headers=CONFIRMED)).raise_for_status()

    async def is_running(self):
        return (await self.get("/health")).json()["state"] == "running"

    async def is_stopped(self):
        return not await self.is_running()

    async def leave_seconds(self, service, seconds):
        await self.ask("POST", "/restart")
        status = (await self.get("/status")).json()
        with service.database() as database:
            await Registry(database, service.settings).spend(
                status["workspaceId"], status["secondsLeft"] - seconds
            )

    async def start_server(self, port=8000):
        await self.put("server.py", Path(__file__).with_name("inner_server.py").read_bytes())
        await self.run(f"python server.py {port} &")
        await self.run(f"until curl -s 127.0.0.1:{port}; do sleep 0.05; done", timeoutSecs=60)

    async def bridge(self, path="/app", target="http://127.0.0.1:8000"):
        """Returns its preview's URL."""
        reply = await self.ask("POST", "/bridges", json={"path": path, "target": target})
        listed = reply.raise_for_status().json()["bridges"]
        return next(each["previewUrl"] for each in listed if each["path"] == path)

    async def echoes(self, path):
        async with self.socket(path) as socket:
            await socket.send("hello")
            return await socket.recv() == "hello"


@asynccontextmanager
async def local(isolation, folder, tier="standard", **given):
    """What `tollbox workspace` serves, in this process."""
    settings = read_settings(variables(port=free_port(), data_dir=folder, **given))
    async with listening(settings, open_local(settings, isolation, TIERS[tier])), client() as http:
        yield WorkspaceClient(settings.url, http)


@asynccontextmanager
async def by_command(isolation, folder):
    """`tollbox workspace` itself, and its process."""
    port = free_port()
    words = ["workspace", "--port", str(port), "--data-dir", str(folder / "data")]
    given = {"port": port, "backend": isolation.backend}
    with as_process(words, given, folder / "log", ready="/health", forked=True) as server:
        async with client() as http:
            yield WorkspaceClient(f"http://localhost:{port}", http), server


async def order(service, headers, tier="basic"):
    return await service.http.post("/api/workspaces", json={"tier": tier}, headers=headers)


async def buy(service, tier="basic"):
    reply = await order(service, service.wallet().pay(PRICE), tier)
    return WorkspaceClient(reply.raise_for_status().json()["url"], service.http)
