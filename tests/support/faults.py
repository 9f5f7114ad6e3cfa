"""Fixtures that put a fault at an exact moment: in a run, a node or a facilitator."""

import asyncio
import json
import threading
import time

import httpx
import pytest
import respx

from app.devnet import anvil
from app.payments.exact import settlements
from app.sandbox.program import SandboxError
from app.sandbox.sandbox import Sandbox
from app.settings import read_settings
from harness.nodes import proxy_node, resume_mining
from tollbox.contract.x402.wire import read_payload


class Runs:
    """The sandboxes of this process. Health's canaries are left alone."""

    def __init__(self):
        self.started = self.killed = self.to_fail = 0
        self.may_go, self.may_end = asyncio.Event(), asyncio.Event()
        self.may_go.set()
        self.may_end.set()

    async def watch(self, running):
        self.started += 1
        try:
            await self.may_go.wait()
            if self.to_fail:
                self.to_fail -= 1
                raise SandboxError("the test broke this sandbox")
            outcome = await running()
            await self.may_end.wait()
            return outcome
        except asyncio.CancelledError:
            self.killed += 1
            raise


@pytest.fixture
def runs(monkeypatch):
    seen, real = Runs(), Sandbox.run

    async def run(sandbox, program, *more):
        if program.code == program.language.prints_version:
            return await real(sandbox, program, *more)
        return await seen.watch(lambda: real(sandbox, program, *more))

    monkeypatch.setattr(Sandbox, "run", run)
    yield seen
    seen.may_go.set()
    seen.may_end.set()


@pytest.fixture(scope="module")
def own_chain(tmp_path_factory):
    """For a module that reorganises the chain or stops its mining."""
    binary = anvil.install(read_settings().runtime_dir, print)
    with anvil.running(binary, tmp_path_factory.mktemp("chain"), lasting=False) as running:
        ended = threading.Event()
        timer = threading.Thread(target=_mine_when_idle, args=(running, ended))
        timer.start()
        yield running
        ended.set()
        timer.join()


def _mine_when_idle(chain, ended):
    """Resuming the mining does not restore the chain's own timer, without which it looks stale."""
    while not ended.wait(2):
        age = time.time() - int(chain.ask("eth_getBlockByNumber", "latest", False)["timestamp"], 16)
        if age > 1.5 * anvil.HEARTBEAT_SECONDS and chain.ask("anvil_getAutomine"):
            chain.catch_up()


@pytest.fixture(scope="module")
async def shared_node(own_chain):
    async with proxy_node(own_chain) as proxy:
        yield proxy


@pytest.fixture
def node(shared_node, own_chain):
    own_chain.catch_up()
    shared_node.asked.clear()
    yield shared_node
    shared_node.before.clear()
    shared_node.per_second = None
    resume_mining(own_chain)


class Facilitator:
    """Settles on the real chain, unless `answer(authorization)` is replaced."""

    def __init__(self, chain):
        self._chain = chain
        self.url = f"http://127.0.0.1:{anvil.free_port()}/x402"
        self.reset()

    def reset(self):
        self.answer, self.requests = self.settles, []

    def settles(self, authorization, **changes):
        tx = self._chain.send(authorization.calldata())
        receipt = {"success": True, "transaction": tx, "payer": authorization.payer}
        return httpx.Response(200, json=receipt | changes)

    def says(self, status, **fields):
        self.answer = lambda _: httpx.Response(status, json=fields)

    def refuses(self, reason="kyt_risk_detected", status=200):
        self.says(status, success=False, errorReason=reason, transaction="")

    @property
    def nonces(self):
        return {self._authorization(request).nonce for request in self.requests}

    async def handle(self, request):
        self.requests.append(request)
        return await asyncio.to_thread(self.answer, self._authorization(request))

    @staticmethod
    def _authorization(request):
        return read_payload(json.loads(request.content)["paymentPayload"]).authorization


@pytest.fixture(scope="module")
def shared_facilitator(own_chain):
    remote = Facilitator(own_chain)
    with respx.mock(assert_all_called=False) as router, pytest.MonkeyPatch.context() as patch:
        patch.setattr(settlements, "_UNKNOWN_PATIENCE", 0.3)
        kinds = [{"x402Version": 2, "scheme": "exact", "network": anvil.NETWORK.caip2}]
        remote.verify = router.post(f"{remote.url}/verify")
        router.get(f"{remote.url}/supported").respond(json={"kinds": kinds})
        router.post(f"{remote.url}/settle").mock(side_effect=remote.handle)
        router.route(host="127.0.0.1").pass_through()
        yield remote


@pytest.fixture
def facilitator(shared_facilitator):
    shared_facilitator.reset()
    return shared_facilitator
