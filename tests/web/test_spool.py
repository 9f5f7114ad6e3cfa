"""Large answers that their clients are slow to read."""

import asyncio
import base64
import json
from contextlib import AsyncExitStack

import httpx
import pytest

from app.payments import limits
from app.payments.ledger.claims import Ledger
from app.units import MIB
from app.web import spool
from app.web.spool import Spool
from harness.services import eventually, program
from tests.support.ledger import balance, claims_of, keyed
from tollbox.contract.errors import UnavailableError

SIZE = 6 * MIB
BODY = program(f"head -c {SIZE} /dev/zero >out/a", "bash", "standard")


def returned(result):
    return len(base64.b64decode(result["files"][0]["content"]))


@pytest.fixture
async def service(start_service, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "DISK_BYTES", 20 * MIB)
    return await start_service()


async def test_an_answer_from_the_disk_is_whole_on_every_route(service):
    _, key = await service.agent()
    params = {"name": "execute", "arguments": program("seq 80000", "bash")}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    plain, events, tool = await asyncio.gather(
        service.execute(BODY, key),
        service.execute(BODY | {"stdin": "1"}, key | {"Accept": "text/event-stream"}),
        service.http.post("/mcp", json=call, headers=key),
    )

    assert (
        returned(plain.json()) == returned(json.loads(events.text.rpartition("data: ")[2])) == SIZE
    )
    assert tool.json()["result"]["structuredContent"]["stdout"].endswith("\n80000\n")


async def test_past_the_budget_the_oldest_reader_is_cut_off_and_is_still_owed(service):
    agents = [await service.agent(funds=20_000) for _ in range(3)]
    async with AsyncExitStack() as stack:
        unread = [
            await stack.enter_async_context(
                service.http.stream("POST", "/api/execute", json=BODY, headers=key)
            )
            for _, key in agents
        ]

        with pytest.raises(httpx.TransportError):
            await unread[0].aread()
        assert [returned(json.loads(await each.aread())) for each in unread[1:]] == [SIZE] * 2

    agent_id, key = agents[0]
    assert claims_of(service, agent_id)[0].delivered_at is None
    assert (returned((await service.execute(BODY, key)).json()), await balance(service, key)) == (
        SIZE,
        0,
    )


@pytest.mark.slow
async def test_large_results_leave_their_sandboxes_one_at_a_time(
    start_service, each_backend, monkeypatch
):
    service = await start_service(isolation=each_backend, slots=16)
    (_, key), may_store, storing, store = await service.agent(), asyncio.Event(), [], Ledger.store

    async def slowly(ledger, claim, *more):
        if len(more[-1].body) > MIB:
            storing.append(claim)
            await may_store.wait()
        return await store(ledger, claim, *more)

    monkeypatch.setattr(Ledger, "store", slowly)
    calls = asyncio.gather(*(service.execute(BODY, key) for _ in range(3)))
    await eventually(lambda: len(storing) == 1, 60)

    assert (await service.execute(program("sleep 1", "bash"), key)).json()["success"]
    assert len(storing) == 1
    may_store.set()
    assert [returned(reply.json()) for reply in await calls] == [SIZE] * 3


async def test_large_results_that_wait_for_their_money_hold_up_nobody(
    start_service, own_chain, node
):
    service = await start_service(own_chain, rpc_url=node.url, slots=16, settle_seconds=100)
    body, wallets = program("seq 60000", "bash"), [service.wallet() for _ in range(2)]
    node.fail("eth_sendRawTransaction")
    payments = [wallet.authorize() for wallet in wallets]
    calls = asyncio.gather(
        *(service.execute(body, w.header(p)) for w, p in zip(wallets, payments, strict=True))
    )
    await eventually(lambda: all(claims_of(service, wallet.address) for wallet in wallets))

    later = await service.execute(body | {"code": "sleep 1; seq 60000"}, (await service.agent())[1])

    assert (later.json()["success"], calls.done()) == (True, False)
    for payment in payments:
        own_chain.send(payment.calldata())
    assert [reply.status_code for reply in await calls] == [200, 200]


async def test_one_payers_unread_replay_keeps_no_other_waiting(service, monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_BYTES", 1)
    slow, other = [keyed((await service.agent())[1]) for _ in range(2)]
    for key in (slow, other):
        await service.execute(BODY, key)

    async with service.http.stream("POST", "/api/execute", json=BODY, headers=slow):
        assert returned((await service.execute(BODY, other)).json()) == SIZE


async def test_without_a_disk_memory_serves_and_then_says_busy(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", MIB)
    answers = Spool(tmp_path / "missing")
    first = await answers.hold(bytes(2 * MIB), print)

    with pytest.raises(UnavailableError) as refused:
        await answers.hold(bytes(MIB), print)
    assert refused.value.code == "busy"
    first.close()
    assert (await answers.hold(bytes(MIB), print)).size == MIB
