"""What a client can make the listener hold, and for how long."""

import asyncio
import json
import resource
import socket
from contextlib import ExitStack, asynccontextmanager, suppress

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from app.devnet.anvil import free_port
from app.server import connections, listener
from app.settings import read_settings
from app.units import MIB
from app.web import replies
from app.web.asgi import ServedApp
from harness.services import TOLLBOX, Service, as_process, on_chain, program
from tests.support.schemas import fitting

GET = b"GET / HTTP/1.1\r\n\r\n"
HELD = b"GET /held HTTP/1.1\r\n\r\n"
POST = b"POST / HTTP/1.1\r\ncontent-length: 100000\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"


class Server:
    """Answers with the size of the body; for /held, only after `release`; for /early, at once."""

    def __init__(self):
        self.port, self.release, self.holding = free_port(), asyncio.Event(), asyncio.Semaphore(0)
        self.writers = []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            for step in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{step}.complete"})
        elif scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            while text := (await receive()).get("text"):
                await send({"type": "websocket.send", "text": text})
        else:
            if scope["path"] == "/held":
                self.holding.release()
                await self.release.wait()
            size, more = 0, scope["path"] != "/early"
            while more:
                message = await receive()
                size, more = size + len(message.get("body", b"")), message.get("more_body")
            await replies.as_json({"size": size})(scope, receive, send)

    async def send(self, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers.append(writer)
        writer.write(data)
        return reader, writer

    async def hold(self, more=b""):
        reader, _ = await self.send(HELD + more)
        await self.holding.acquire()
        return reader

    async def ask(self, data):
        return await answer((await self.send(data))[0])

    def websocket(self):
        return connect(f"ws://127.0.0.1:{self.port}", proxy=None)


async def answer(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    size = int(head.partition(b"content-length: ")[2].split()[0])
    return int(head.split()[1]), json.loads(await reader.readexactly(size))


async def error(reader):
    status, body = await answer(reader)
    assert await reader.read() == b""
    return status, fitting("error", body)["code"]


async def trickle(writer, piece, until):
    with suppress(ConnectionError):
        while not until.done():
            writer.write(piece)
            await asyncio.wait([until], timeout=0.05)
    return await until


@pytest.fixture
async def server(monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 8)
    monkeypatch.setattr(listener, "_SWEEP_SECONDS", 0.02)
    server = Server()

    @asynccontextmanager
    async def opening():
        yield ServedApp(server, lambda: asyncio.sleep(0))

    async with listener.listening(read_settings({}, port=server.port), opening()):
        yield server
        server.release.set()
        for writer in server.writers:
            writer.transport.abort()


@pytest.fixture
def short_deadline(monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 1)


def head_of(size):
    return b"GET / HTTP/1.1\r\nx: ".ljust(size - 4, b"a") + b"\r\n\r\n"


async def test_each_request_may_have_a_head_of_exactly_the_limit(server):
    reader, writer = await server.send(b"")
    for _ in range(3):
        writer.write(head_of(connections.MAX_HEAD_BYTES))
        assert await answer(reader) == (200, {"size": 0})


@pytest.mark.parametrize(
    "request_start",
    [
        pytest.param(lambda: head_of(connections.MAX_HEAD_BYTES + 1), id="one-byte-over"),
        pytest.param(lambda: head_of(40 * MIB), id="40-mib"),
        pytest.param(lambda: head_of(MIB)[: connections.MAX_HEAD_BYTES], id="unfinished"),
        pytest.param(lambda: b"GET /" + b"a" * MIB, id="url"),
        pytest.param(lambda: GET[:-2] + b"a:\r\n" * 300 + b"\r\n", id="many-headers"),
        pytest.param(lambda: GET[:-2] + b"a:\r\n" * 300, id="many-unfinished"),
        pytest.param(lambda: CHUNKED + b"0\r\nx: " + b"a" * MIB, id="trailer"),
    ],
)
async def test_a_larger_head_gets_431(server, request_start):
    reader, _ = await server.send(request_start())

    assert await error(reader) == (431, "headers_too_large")


async def test_a_large_body_does_not_count_as_head(server):
    body = b"1\r\na\r\n" * 50_000 + b"100000\r\n" + bytes(MIB) + b"\r\n0\r\n\r\n"

    assert await server.ask(CHUNKED + body) == (200, {"size": 50_000 + MIB})


@pytest.mark.parametrize(
    ("start", "piece", "expected"),
    [
        (b"GET / HT", b"", (408, "request_timeout")),
        (b"GET / HTTP/1.1\r\nx: ", b"a", (408, "request_timeout")),
        (POST, b"", (400, "incomplete_body")),
        (POST, b"a", (400, "incomplete_body")),
        (POST + bytes(90_000), b"", (400, "incomplete_body")),
    ],
    ids=["head", "trickled-head", "no-body", "trickled-body", "most-of-a-body"],
)
@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.slow
async def test_an_unfinished_request_is_ended(
    short_deadline, server, start, piece, expected, is_first
):
    reader, writer = await server.send(b"" if is_first else GET)
    if not is_first:
        await answer(reader)
    writer.write(start)

    assert await trickle(writer, piece, asyncio.create_task(error(reader))) == expected


@pytest.mark.parametrize("piece", [b"", b"\r\n"])
async def test_a_connection_that_starts_no_request_is_closed(short_deadline, server, piece):
    reader, writer = await server.send(b"")

    with suppress(ConnectionResetError):
        await trickle(writer, piece, asyncio.create_task(reader.read()))

    assert reader.at_eof() or reader.exception()


async def test_an_endless_body_is_cut_after_its_answer(short_deadline, server):
    reader, writer = await server.send(CHUNKED.replace(b"/ ", b"/early "))
    assert (await answer(reader))[0] == 200

    chunk = b"1000\r\n" + bytes(4096) + b"\r\n"
    assert await trickle(writer, chunk, asyncio.create_task(reader.read())) == b""


async def test_long_answers_websockets_and_steady_uploads_are_not_cut(short_deadline, server):
    running, before_half_a_request = await server.hold(), await server.hold(b"GET / HT")
    unread, _ = await server.send(HELD[:-2] + b"content-length: 9000000\r\n\r\n" + bytes(9 * 10**6))
    async with server.websocket() as websocket:
        reader, writer = await server.send(POST)
        upload = await trickle(writer, bytes(2000), asyncio.create_task(answer(reader)))
        await websocket.send("still here")
        assert await websocket.recv() == "still here"
    server.release.set()

    assert upload == (200, {"size": 100_000})
    assert await answer(running) == await answer(before_half_a_request) == (200, {"size": 0})
    assert await answer(unread) == (200, {"size": 9 * 10**6})


async def test_at_the_cap_the_longest_waiting_connection_makes_room(server):
    running = await server.hold()
    idle, _ = await server.send(GET)
    await answer(idle)
    newer = [await server.send(GET[:-2]) for _ in range(6)]

    assert (await server.ask(GET))[0] == 200

    assert await idle.read() == b""
    server.release.set()
    for _, writer in newer:
        writer.write(b"\r\n")
    for reader in (running, *(reader for reader, _ in newer)):
        assert (await answer(reader))[0] == 200


async def test_when_every_connection_is_being_served_a_new_one_gets_503(server):
    running = [await server.hold() for _ in range(8)]

    for _ in range(3):
        assert await error((await server.send(GET))[0]) == (503, "busy")

    server.release.set()
    assert [(await answer(reader))[0] for reader in running] == [200] * 8


async def test_websockets_leave_room_for_requests(server):
    websockets = [await server.websocket() for _ in range(6)]

    with pytest.raises(InvalidStatus, match="503"):
        await server.websocket()

    assert (await server.ask(GET))[0] == 200
    await websockets.pop().close()
    websockets.append(await server.websocket())
    await asyncio.gather(*(each.close() for each in websockets))


async def test_fewer_connections_may_hold_a_large_unfinished_request(server, monkeypatch):
    monkeypatch.setattr(connections, "MAX_LARGE", 2)
    small, writer = await server.send(GET[:-2])
    large = [(await server.send(head_of(30_000)[:-2]))[0] for _ in range(3)]

    reads = [asyncio.create_task(reader.read()) for reader in large]
    done, _ = await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)

    writer.write(b"\r\n")
    assert (await answer(small))[0] == 200
    assert [read for read in reads if read.done()] == [done.pop()]


async def test_a_long_pipeline_is_answered_in_part_and_closed(server):
    reader, _ = await server.send(GET * 1000)

    assert (await reader.read()).count(b"200 OK") == 17


@pytest.mark.slow
async def test_3000_unfinished_requests_keep_out_no_caller_even_with_1024_descriptors(
    chain, isolation, tmp_path
):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    service = Service(chain, on_chain(chain, tmp_path / "data", pool_mib=0))
    limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *TOLLBOX]
    starts = (b"", b"GET / HT", POST.replace(b"/ ", b"/api/execute "))

    with as_process(["serve"], service.given, tmp_path / "log", command=limited), ExitStack() as s:
        for number in range(3000):
            address = ("127.0.0.1", service.settings.port)
            s.enter_context(socket.create_connection(address)).sendall(starts[number % 3])
        async with service.http:
            health = await service.http.get("/health.json")
            paid = await service.execute(program("print(6)"), service.wallet().pay())

    assert (health.status_code, paid.json()["output"]) == (200, "6\n")
    assert "Too many open files" not in (tmp_path / "log").read_text()
