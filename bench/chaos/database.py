"""A TCP proxy between one server and PostgreSQL, which cuts all of its connections at once."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

ANYWHERE, IN_TRANSACTION = "at any request", "in a transaction"
BEFORE_COMMIT, AFTER_COMMIT = "commit lost", "committed, reply lost"
CUTS = (ANYWHERE, IN_TRANSACTION, BEFORE_COMMIT, AFTER_COMMIT)


class DatabaseProxy:
    def __init__(self, url, faults):
        """Each of CUTS in `faults.planned` is made at the first message that fits it."""
        self._address, self._faults = urlsplit(url), faults
        self._connections = {}

    @asynccontextmanager
    async def listening(self):
        with closing(await asyncio.start_server(self._serve, "127.0.0.1", 0)) as server:
            port = server.sockets[0].getsockname()[1]
            yield self._address._replace(
                netloc=f"{self._address.username}@127.0.0.1:{port}"
            ).geturl()

    def _cut_if_due(self, cut):
        if cut in self._faults.planned:
            self._faults.planned.remove(cut)
            self._faults.happened[cut] += 1
            for ends in self._connections.values():
                for end in ends:
                    end.transport.abort()

    async def _serve(self, from_server, to_server):
        from_database, to_database = await asyncio.open_connection("127.0.0.1", self._address.port)
        has_written = False

        def on_request(data):
            self._cut_if_due(ANYWHERE)
            if has_written:
                self._cut_if_due(BEFORE_COMMIT if b"COMMIT\0" in data else IN_TRANSACTION)

        def on_reply(data):
            """PostgreSQL's reply to a statement names its command."""
            nonlocal has_written
            if has_written and b"COMMIT\0" in data:
                self._cut_if_due(AFTER_COMMIT)
            is_idle = data.endswith(b"Z\0\0\0\5I")
            has_written = not is_idle and (
                has_written or b"INSERT 0 " in data or b"UPDATE " in data
            )

        self._connections[asyncio.current_task()] = (to_server, to_database)
        try:
            await asyncio.gather(
                _copy(from_server, to_database, on_request),
                _copy(from_database, to_server, on_reply),
            )
        finally:
            del self._connections[asyncio.current_task()]


async def _copy(reader, writer, inspect):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            inspect(data)
            if writer.is_closing():
                return
            writer.write(data)
