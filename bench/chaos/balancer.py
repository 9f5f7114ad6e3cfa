"""A load balancer that cuts connections: before, during and after the server's work."""

import asyncio
import re
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress

ODDS = {
    "request cut short": 0.01,
    "cut at a random moment": 0.05,
    "answer lost": 0.02,
    "answer cut short": 0.02,
}
_BROKEN = (OSError, asyncio.IncompleteReadError)


async def _message(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
    return head + await reader.readexactly(int(length[1]) if length else 0)


class Balancer:
    def __init__(self, ports, faults):
        self._ports, self.faults = ports, faults
        self._serving = set()
        self.written = Counter()
        """How often a server wrote each output in full, whether or not its client got it."""

    @asynccontextmanager
    async def listening(self):
        with closing(await asyncio.start_server(self._serve, "127.0.0.1", 0)) as server:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def _serve(self, reader, writer):
        # Once its client is cut off, nothing else would keep this task from being collected.
        self._serving.add(task := asyncio.current_task())
        task.add_done_callback(self._serving.discard)
        with closing(writer), suppress(*_BROKEN):
            while await self._pass_on(await _message(reader), reader, writer):
                pass

    async def _connect(self):
        for port in self.faults.random.sample(self._ports, len(self._ports)):
            with suppress(OSError):
                return await asyncio.open_connection("127.0.0.1", port)
        raise ConnectionRefusedError

    async def _pass_on(self, request, from_client, to_client):
        """False if the client's connection is to be cut."""
        from_server, to_server = await self._connect()
        pays = re.match(rb"(?is)POST.*\n(payment-signature|authorization):", request)
        fault, random = self.faults.pick(ODDS) if pays else None, self.faults.random
        with closing(to_server):
            if fault == "request cut short":
                to_server.write(request[: random.randrange(len(request))])
                return False
            to_server.write(request)
            # From 1 ms to 1 s, so that cuts fall in every step of a call, however fast the machine.
            patience = 10 ** random.uniform(-3, 0) if fault == "cut at a random moment" else None
            answering = asyncio.create_task(self._answer(from_server))
            if not await self._comes_first(answering, from_client, patience):
                to_client.close()
                # The server takes this for a disconnection, and we still see what it had written.
                with suppress(OSError, RuntimeError):
                    to_server.write_eof()
                await answering
                return False
            answer = answering.result()
            if fault == "answer cut short":
                to_client.write(answer[: random.randrange(len(answer))])
            if fault is None:
                to_client.write(answer)
            return fault is None

    async def _answer(self, from_server):
        answer = await _message(from_server)
        if output := re.search(rb'"output":"([\d:]+)', answer):
            self.written[output[1].decode()] += 1
        return answer

    @staticmethod
    async def _comes_first(answering, from_client, patience):
        leaving = asyncio.create_task(from_client.read(1))
        await asyncio.wait([answering, leaving], timeout=patience, return_when="FIRST_COMPLETED")
        leaving.cancel()
        await asyncio.gather(leaving, return_exceptions=True)
        return answering.done()
