"""Real `tollbox serve` processes that are killed, stopped and stalled."""

import asyncio
import signal
from contextlib import ExitStack

import httpx
import pytest
from eth_account import Account

from app.devnet.anvil import free_port
from harness.services import Service, as_process, eventually, on_chain
from harness.wallets import PRICE
from tests.support.ledger import (
    balance,
    claims_of,
    differences,
    first_claim,
    keyed,
    persist,
    repeatable,
    run_of,
    states,
    status_and_code,
    unique_program,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
# Still running when the test, on a busy machine, gets round to its signal.
LONG = unique_program(20) | {"tier": "standard"}
SEND = "eth_sendRawTransaction"


class Servers:
    def __init__(self, stack, chain, folder):
        self._stack, self._chain, self._folder = stack, chain, folder
        self.services = []

    async def open(self, **settings):
        folder = self._folder / str(len(self.services))
        service = Service(self._chain, on_chain(self._chain, folder, pool_mib=32, **settings))
        self.services.append(service)
        await self.start(service)
        return service

    async def replicas(self, database_url):
        shared = {"database_url": database_url, "pay_to": Account.create().address}
        return await asyncio.gather(self.open(**shared), self.open(**shared))

    async def start(self, service):
        starting = as_process(["serve"], service.given, self._folder / "log")
        service.process = await asyncio.to_thread(self._stack.enter_context, starting)

    async def crash(self, service, *calls):
        service.process.kill()
        await asyncio.to_thread(service.process.wait)
        for call in calls:
            with pytest.raises(httpx.TransportError):
                await call


@pytest.fixture
async def servers(own_chain, isolation, tmp_path):
    stack = ExitStack()
    started = Servers(stack, own_chain, tmp_path)
    yield started
    await asyncio.to_thread(stack.close)
    for service in started.services:
        await service.http.aclose()


async def in_flight(service, payer, body, headers, state="paid"):
    call = asyncio.create_task(service.execute(body, headers))
    await first_claim(service, payer, lambda claim: claim.state == state)
    return call


async def test_everything_that_was_paid_for_is_served_after_a_kill(servers, node, database_url):
    service = await servers.open(database_url=database_url, rpc_url=node.url, slots=16)
    done, replayer, resigner, unsent = (service.wallet(PRICE) for _ in range(4))
    payments = {wallet: wallet.pay() for wallet in (done, replayer, resigner, unsent)}
    payments |= {wallet: repeatable(payments[wallet]) for wallet in (done, replayer)}
    (agent_id, key), quick, body = await service.agent(funds=PRICE), unique_program(), LONG
    delivered = await service.execute(quick, payments[done])
    payers = {each.address: payments[each] for each in (replayer, resigner)} | {agent_id: key}
    calls = await asyncio.gather(*(in_flight(service, p, body, h) for p, h in payers.items()))
    node.fail(SEND)
    sent = node.asked[SEND]
    calls.append(await in_flight(service, unsent.address, body, payments[unsent], "pending"))
    await eventually(lambda: node.asked[SEND] > sent)

    await servers.crash(service, *calls)
    node.before.clear()
    await servers.start(service)

    assert run_of(await service.execute(quick, payments[done])) == run_of(delivered)
    await eventually(lambda: states(service, agent_id) == ["void"])
    assert await balance(service, key) == 0.02
    await first_claim(service, unsent.address, lambda claim: claim.state == "paid")
    retries = (payments[replayer], resigner.pay(), unsent.pay())
    replies = await asyncio.gather(*(service.execute(body, each) for each in retries))
    assert [reply.json().get("success") for reply in replies] == [True] * 3
    assert (service.revenue(), await differences(service)) == (4 * PRICE, [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
async def test_a_signal_finishes_paid_work_and_refuses_the_rest_uncharged(servers, number):
    service = await servers.open(slots=2)
    payer, waiter, latecomer = service.wallet(), service.wallet(), service.wallet()
    late = latecomer.pay()
    running = await in_flight(service, payer.address, LONG, payer.pay())
    queued = asyncio.create_task(service.execute(unique_program(), waiter.pay()))

    async def reports(path, condition):
        return condition(await service.http.get(path))

    await eventually(lambda: reports("/health", lambda r: r.json()["capacity"]["queued"]))
    service.process.send_signal(number)
    await eventually(lambda: reports("/ready", lambda r: r.status_code == 503))

    assert status_and_code(await service.execute(unique_program(), late)) == (503, "shutting_down")
    assert ((await queued).status_code, (await running).json()["success"]) == (503, True)
    assert await asyncio.to_thread(service.process.wait, 60) == 0
    assert (service.revenue(), claims_of(service, waiter.address)) == (PRICE, [])
    assert claims_of(service, payer.address)[0].delivered_at


@pytest.mark.postgres
async def test_two_replicas_are_one_ledger_and_one_serves_what_the_dead_one_owed(servers, postgres):
    first, second = await servers.replicas(postgres.new_database())
    for _ in range(5):
        wallet, body = first.wallet(PRICE), unique_program()
        payment = repeatable(wallet.pay())
        copies = await asyncio.gather(*(s.execute(body, payment) for s in (first, second) * 10))
        assert len({run_of(reply)["output"] for reply in copies}) == 1
    poor = first.wallet(PRICE)
    rivals = await asyncio.gather(
        *(s.execute(unique_program(), poor.pay()) for s in (first, second) * 5)
    )
    assert (sum(r.is_success for r in rivals), states(first, poor.address)) == (1, ["paid"])
    _, thrifty = await first.agent(funds=3 * PRICE)
    spends = await asyncio.gather(
        *(s.execute(unique_program(), thrifty) for s in (first, second) * 5)
    )
    assert sorted(reply.status_code for reply in spends) == [200] * 3 + [402] * 7

    wallet, (agent_id, key), body = first.wallet(PRICE), await first.agent(funds=PRICE), LONG
    calls = [
        await in_flight(first, wallet.address, body, wallet.pay()),
        await in_flight(first, agent_id, body, key),
    ]
    await servers.crash(first, *calls)
    await eventually(lambda: states(second, agent_id) == ["void"])

    assert (await second.execute(body, wallet.pay())).json()["success"]
    assert await balance(second, key) == 0.02
    assert (second.revenue(), await differences(second)) == (7 * PRICE, [])


@pytest.mark.postgres
async def test_a_stalled_replica_is_taken_over_and_fenced_out(servers, postgres):
    first, second = await servers.replicas(postgres.new_database())
    wallet, body = first.wallet(PRICE), LONG
    call = await in_flight(first, wallet.address, body, keyed(wallet.pay()))

    first.process.send_signal(signal.SIGSTOP)
    try:
        taken = await persist(lambda: second.execute(body, keyed(wallet.pay())))
    finally:
        first.process.send_signal(signal.SIGCONT)

    assert taken.json()["success"]
    if (await call).status_code != 503:
        assert run_of(await call) == run_of(taken)
    again = await persist(lambda: first.execute(body, keyed(wallet.pay())))
    assert run_of(again) == run_of(taken)
    assert (first.revenue(), await differences(first)) == (PRICE, [])


async def test_a_second_server_on_one_file_or_one_key_refuses_to_start(servers, tmp_path):
    service = await servers.open()
    rivals = {
        "another server is using": {"relayer_key": "11" * 32},
        "its own TOLLBOX_RELAYER_KEY": {"data_dir": tmp_path / "other"},
    }

    for message, settings in rivals.items():
        rival = Service(service.chain, service.given | settings | {"port": free_port()})
        refused = await rival.command("serve")
        assert (refused.returncode, message in refused.stderr) == (1, True), refused.stderr
