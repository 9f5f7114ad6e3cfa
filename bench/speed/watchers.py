"""From a program's print to 500 WebSocket watchers, one of which has stopped reading."""

import asyncio
import time
from contextlib import ExitStack

import msgspec
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from bench.speed import processes
from bench.speed.load import percentile
from bench.speed.programs import WrongAnswerError
from bench.speed.rows import Row
from harness.services import eventually

LINES_PER_SECOND = 20
_CLOCK = """import time
started = time.monotonic()
for n in range({lines}):
    time.sleep(max(0, started + n / {rate} - time.monotonic()))
    print(time.time_ns())
"""
_FLOOD = "for n in range(1000): print('x' * 1000)"
# Runs of a megabyte each: more than the kernel's buffers and a watcher's backlog hold together.
_FLOODS = 10


class _Watcher(asyncio.Protocol):
    """Has no task of its own, since 500 of those would be most of the delay."""

    def __init__(self, port):
        self._protocol = ClientProtocol(parse_uri(f"ws://127.0.0.1:{port}/"))
        self.received, self.delays = set(), []

    def connection_made(self, transport):
        self.transport = transport
        self._protocol.send_request(self._protocol.connect())
        transport.writelines(self._protocol.data_to_send())

    def data_received(self, data):
        now = time.time_ns()
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if not isinstance(event, Frame):
                self._protocol.send_text(b'{"type":"subscribe","channel":"live"}')
            elif event.opcode is Opcode.TEXT:
                message = msgspec.json.decode(event.data)
                self.received.add(message["type"])
                line = message["data"].get("line", "")
                if message["type"] == "execution_line" and line.isdigit():
                    self.delays.append((now - int(line)) / 10**6)
        if replies := b"".join(self._protocol.data_to_send()):
            self.transport.write(replies)


async def _run(server, code):
    agent, key = next(iter(server.keys.items()))
    body = {"agentId": agent, "language": "python", "code": code}
    reply = await server.service.http.post("/api/sandbox/execute", json=body, headers=key)
    if not reply.json().get("success"):
        raise WrongAnswerError(reply.text[:300])


async def watchers(environment):
    server, count, lines = (
        environment.server,
        environment.size(500, 20),
        environment.size(10, 1) * LINES_PER_SECOND,
    )
    port, loop = server.service.settings.port, asyncio.get_running_loop()
    with ExitStack() as connections:

        async def watch():
            transport, one = await loop.create_connection(lambda: _Watcher(port), "127.0.0.1", port)
            connections.callback(transport.abort)
            await eventually(lambda: "subscribed" in one.received)
            return one

        before = processes.resident_mib(server.pid)
        stalled = await watch()
        stalled.transport.pause_reading()
        for _ in range(_FLOODS):
            await _run(server, _FLOOD)
        reading = await asyncio.gather(*(watch() for _ in range(count - 1)))
        await _run(server, _CLOCK.format(lines=lines, rate=LINES_PER_SECOND))
        await eventually(lambda: all(len(each.delays) == lines for each in reading))
        after = processes.resident_mib(server.pid)
        # Being told that it missed lines shows that the server really had it stalled.
        stalled.transport.resume_reading()
        await eventually(lambda: "missed" in stalled.received)
    delays = [delay for each in reading for delay in each.delays]
    measure = f"Print to {count} watchers, one stalled, p99"
    yield Row(measure, "ms", percentile(delays, 0.99), at_most=100)
    yield Row(f"Server's memory with {count} watchers", "MiB", after, "before", before)
