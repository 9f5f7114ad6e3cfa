"""Server processes that are killed and restarted, each time with the other settler."""

import asyncio
import itertools
import subprocess
import time
from collections import Counter
from contextlib import suppress

import httpx

from harness.services import variables

_START_SECONDS = 300
_STARTS = 3


class Server:
    def __init__(self, command, given, settlers, log_file):
        """`settlers` are settings, of which each crash moves on to the next."""
        self._command, self.given, self._log_file = command, given, log_file
        self._settlers = itertools.cycle(settlers)
        self._settler, self._process, self._is_up = next(self._settlers), None, False
        self.failed_starts = Counter()
        """By the last line that the server printed."""

    async def start(self):
        """Unless it runs. Tries again, as a supervisor does, since a fault may spoil a start."""
        for _ in range(_STARTS):
            if self._is_up or await self.try_start():
                return
        raise RuntimeError(f"a server did not start:\n{self._log_file.read_text()[-2000:]}")

    async def try_start(self):
        """False if the server exits before it answers."""
        environment = variables(**self.given | self._settler)
        with self._log_file.open("a") as log:
            self._process = subprocess.Popen(
                [*self._command, "serve"], env=environment, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _START_SECONDS
        async with httpx.AsyncClient(trust_env=False) as http:
            while self._process.poll() is None:
                with suppress(httpx.TransportError):
                    # Any answer: on a full disk, it may listen and yet not be ready.
                    await http.get(f"http://127.0.0.1:{self.given['port']}/ready")
                    self._is_up = True
                    return True
                if time.monotonic() > deadline:
                    raise RuntimeError(f"a start hangs:\n{self._log_file.read_text()[-2000:]}")
                await asyncio.sleep(0.2)
        self.failed_starts[self._log_file.read_text().splitlines()[-1][:200]] += 1
        return False

    async def crash(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"a server died by itself:\n{self._log_file.read_text()[-2000:]}")
        self._process.kill()
        self._settler, self._is_up = next(self._settlers), False
        await asyncio.to_thread(self._process.wait)

    async def stop(self):
        if self._process is not None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, 60)
            self._process.kill()
            self._process.wait()
