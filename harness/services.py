"""The service on a loopback port: in this process, or as the command that an operator runs."""

import asyncio
import os
import secrets
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress

import httpx
from eth_account import Account

from app.agents.registry import Agents
from app.devnet.anvil import NETWORK, free_port
from app.server.application import open_service
from app.server.listener import listening
from app.settings import read_settings
from app.store.db import Database
from harness.commands import ForkedCommand, run_command
from harness.wallets import Wallet
from tollbox.contract.x402.wire import Terms

TOLLBOX = [sys.executable, "-m", "app.cli"]


def program(code, language="python", tier="basic", **more):
    return {"code": code, "language": language, "tier": tier, **more}


def api_key(header):
    """The bare key in a header from `Service.agent`."""
    return header["Authorization"].removeprefix("Bearer ")


def variables(**settings):
    """This process's environment, with settings added as TOLLBOX_* variables."""
    given = {f"TOLLBOX_{k.upper()}": "" if v is None else str(v) for k, v in settings.items()}
    return os.environ | given


def on_chain(chain, data_dir, **settings):
    """Settings for a service with a payee, a relayer and a port of its own."""
    own = {"port": free_port(), "pay_to": Account.create().address, "rpc_url": chain.url}
    if not settings.get("facilitator_url"):
        own["relayer_key"] = secrets.token_hex(32)
        chain.give_ether(Account.from_key(own["relayer_key"]).address)
    return own | {"data_dir": data_dir} | settings


async def eventually(condition, seconds=30):
    """Waits until `condition`, which may be a coroutine function, returns something true."""
    deadline = time.monotonic() + seconds
    while True:
        found = condition()
        if found := await found if asyncio.iscoroutine(found) else found:
            return found
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.02)


class Service:
    """A running service as its customers and its operator see it."""

    def __init__(self, chain, given):
        self.chain, self.given = chain, given
        self.settings = read_settings(variables(**given))
        self.url = f"http://127.0.0.1:{self.settings.port}"
        self.terms = Terms(NETWORK, self.settings.pay_to)
        limits = httpx.Limits(max_connections=None)
        self.http = httpx.AsyncClient(
            base_url=self.url, timeout=150, limits=limits, trust_env=False
        )

    def wallet(self, funds=10_000_000):
        wallet = Wallet(self.terms)
        if funds:
            self.chain.mint(wallet.address, funds)
        return wallet

    def revenue(self):
        """The payee's balance on the chain."""
        return self.chain.balance(self.terms.payee)

    def database(self):
        return Database(self.settings.database_url, self.settings.data_dir)

    async def agent(self, name="tester", funds=100_000_000, private=False, is_free=False):
        """An agent's id, and the header with its key."""
        with self.database() as database:
            agents = Agents(database)
            agent_id = await agents.issue(name, funds, private=private, is_free=is_free)
            return agent_id, {"Authorization": f"Bearer {await agents.new_key(agent_id)}"}

    async def execute(self, body, headers=None, **options):
        return await self.http.post("/api/execute", json=body, headers=headers, **options)

    async def health(self, status):
        """The report, once it has this HTTP status."""

        async def read():
            reply = await self.http.get("/health.json")
            return reply.status_code == status and reply.json()

        return await eventually(read, 60)

    async def command(self, *words):
        """Runs `tollbox WORDS` with this service's settings."""
        return await asyncio.to_thread(run_command, words, variables(**self.given))


@asynccontextmanager
async def in_process(chain, isolation, given):
    service = Service(chain, given)
    async with listening(service.settings, open_service(service.settings, isolation)), service.http:
        yield service


@contextmanager
def as_process(words, given, log_file, ready="/ready", command=None, forked=False):
    """Runs `tollbox WORDS` until the context ends, and yields its Popen once it answers.

    `forked` saves seconds: see commands.py.
    """
    env = variables(**given)
    with open(log_file, "a") as log:
        if forked:
            server = ForkedCommand(words, env, log_file, log_file)
        else:
            server = subprocess.Popen(
                [*(command or TOLLBOX), *words], env=env, stdout=log, stderr=log
            )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{given['port']}", trust_env=False) as http:
            while not _answers(http, ready):
                assert server.poll() is None, log_file.read_text()
                time.sleep(0.05)
        yield server
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(60)
        server.kill()
        server.wait()


def _answers(http, path):
    try:
        return http.get(path).status_code == 200
    except httpx.TransportError:
        return False


def sql(service, statement):
    with service.database().engine.begin() as connection:
        found = connection.execute(statement)
        return found.all() if found.returns_rows else None
