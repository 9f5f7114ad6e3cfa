"""Server processes that are killed and restarted, each time with the other settler."""

import asyncio
import itertools
import subprocess
import time
from contextlib import suppress

import httpx

from tests.support.services import variables

_START_SECONDS = 300


class Server:
    def __init__(self, command, given, settlers, log_file):
        """`settlers` are settings, of which each start takes the next."""
        self._command, self.given, self._log_file = command, given, log_file
        self._settlers = itertools.cycle(settlers)
        self._process = None

    async def start(self):
        environment = variables(**self.given | next(self._settlers))
        with self._log_file.open("a") as log:
            self._process = subprocess.Popen(
                [*self._command, "serve"], env=environment, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _START_SECONDS
        async with httpx.AsyncClient(trust_env=False) as http:
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if (await http.get(f"http://127.0.0.1:{self.given['port']}/ready")).is_success:
                        return
                await asyncio.sleep(0.2)
        raise RuntimeError(f"a server did not start:\n{self._log_file.read_text()[-2000:]}")

    async def crash(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"a server died by itself:\n{self._log_file.read_text()[-2000:]}")
        self._process.kill()
        await asyncio.to_thread(self._process.wait)

    async def stop(self):
        if self._process is not None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, 60)
            self._process.kill()
            self._process.wait()


class Killer:
    """Strikes once in each stretch of calls, so that a slow machine gets no more kills."""

    def __init__(self, servers, random):
        self._servers, self._random = servers, random
        self.kills = 0

    async def run(self, calls, kills, finished):
        """`finished()` counts the calls that have ended."""
        for stretch in range(kills):
            moment = (stretch + self._random.random()) * calls / (kills + 1)
            victim, delay = self._random.choice(self._servers), self._random.uniform(0, 0.1)
            while finished() < moment:
                await asyncio.sleep(0.02)
            await asyncio.sleep(delay)
            if finished() == calls:
                return
            await victim.crash()
            self.kills += 1
            await victim.start()
