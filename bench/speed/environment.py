"""What the measures share: a chain, a server with default settings, and the baselines."""

import functools
import itertools
import json
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from app.devnet import anvil
from app.sandbox import runtime
from app.sandbox.program import SandboxError
from app.server import wiring
from app.settings import read_settings
from bench.speed.bare import Bare
from bench.speed.client import Client, check, encode, order
from bench.speed.containers import Containers
from harness.channels import DEPOSIT, Payer, units
from harness.services import Service, as_process, eventually, on_chain

# Enough that the machine's queue fills before any payer's own.
PAYERS = 16
FUNDS = 10**10
LANGUAGES = "all"


def say(text):
    print(text, file=sys.stderr, flush=True)


@dataclass
class Server:
    service: Service
    pid: int
    client: Client
    keys: dict[str, dict[str, str]]
    """Each agent's header, by its id."""

    def prepaid(self, make_job, payers=1):
        keys = list(self.keys.values())[:payers]
        return self.client.caller(make_job, [key.copy for key in keys])

    def x402(self, make_job):
        """As a stock client calls: the 402, the signing and the paid request are all timed."""
        return self._after_402(make_job, self.service.wallet(FUNDS).pay, lambda answer: None)

    async def channel(self, make_job):
        """Timed in the same way. The first call makes the deposit."""
        payer = await Payer.of(self.service)

        def count(answer):
            payer.charged += units(json.loads(answer.body)["charged"])

        def pay():
            return payer.pay(deposit=None if payer.charged else DEPOSIT)

        return self._after_402(make_job, pay, count)

    async def session(self, make_job):
        """Cells of one session, in a workspace that is bought for them."""
        key = next(iter(self.keys.values()))
        bought = await self.client.send(encode("/api/workspaces", {"tier": "standard"}, key))
        path = urlsplit(json.loads(bought.body)["url"]).path

        async def call():
            job = make_job()
            cell = {"command": job.code, "session": "bench"}
            answer = await self.client.send(encode(f"{path}/exec", cell))
            job.check(json.loads(answer.body).get("stdout", answer.body))
            return answer.ms

        await call()
        return call, lambda: self.service.http.delete(path, headers={"X-Confirm": "remove"})

    def _after_402(self, make_job, pay, on_answer):
        async def call():
            job, started = make_job(), time.perf_counter()
            await self.client.send(order(job, {}))
            answer = await self.client.send(order(job, pay()))
            ended = time.perf_counter()
            check(job, answer)
            on_answer(answer)
            return (ended - started) * 1000

        return call


async def _sells_every_language(service):
    """Until then, the checks that follow a start would share the cores with a measure."""
    return not (await service.http.get("/health.json")).json().get("unavailableLanguages")


class Environment:
    server: Server

    def __init__(self, stack, quick):
        self._stack, self._quick = stack, quick
        self._numbers = itertools.count()
        self.settings = read_settings(languages=LANGUAGES)
        self.folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="tollbox-bench-"))
        )
        home = self.settings.runtime_dir
        packages = wiring.packages(self.settings)
        if not runtime.folder_is_built(home, packages):
            runtime.build_folder(home, packages, say)
        self.bare = Bare(home, self.folder)
        self.chain = stack.enter_context(self.new_chain())

    def size(self, full, quick):
        return quick if self._quick else full

    def new_chain(self):
        binary = anvil.install(self.settings.runtime_dir, say)
        return anvil.running(binary, self._new_folder(), lasting=False)

    @asynccontextmanager
    async def new_server(self, chain=None, **settings):
        chain, folder = chain or self.chain, self._new_folder()
        service = Service(chain, on_chain(chain, folder, languages=LANGUAGES, **settings))
        keys = dict([await service.agent(f"bench{n}", FUNDS) for n in range(PAYERS)])
        with (
            as_process(["serve"], service.given, folder.with_suffix(".log")) as process,
            closing(Client(service.settings.port)) as client,
        ):
            async with service.http:
                await eventually(functools.partial(_sells_every_language, service), 300)
                yield Server(service, process.pid, client, keys)

    @functools.cached_property
    def containers(self):
        """Or why there are none."""
        try:
            containers = self._stack.enter_context(closing(Containers()))
        except SandboxError:
            return "no engine"
        try:
            containers.prepare(self.settings, say)
        except SandboxError as error:
            say(error)
            return "no image"
        return containers

    def _new_folder(self):
        return self.folder / str(next(self._numbers))


@asynccontextmanager
async def open_environment(*, quick):
    async with AsyncExitStack() as stack:
        environment = Environment(stack, quick)
        environment.server = await stack.enter_async_context(environment.new_server())
        yield environment
