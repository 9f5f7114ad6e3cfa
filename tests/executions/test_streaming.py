import asyncio
import json

import pytest

from app.web.streams import EventStream
from harness.nodes import stop_mining
from harness.services import program
from harness.wallets import PRICE, decoded
from tests.support.ledger import first_claim
from tests.support.schemas import fitting

STREAM = {"Accept": "text/event-stream"}


def stream(service, body, paying):
    return service.http.stream("POST", "/api/execute", json=body, headers=paying | STREAM)


async def events(reply):
    """Each event's name and data; a comment has no data."""
    name = None
    async for line in reply.aiter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            name = value
        elif line:
            yield (name, json.loads(value)) if field == "data" else (value, None)


async def read_all(service, body, paying):
    async with stream(service, body, paying) as reply:
        return reply, [event async for event in events(reply)]


def printed(seen, name="stdout"):
    return "".join(d["text"] for kind, d in seen if kind == "output" and d["stream"] == name)


@pytest.mark.parametrize("way", ["x402", "credit"])
async def test_a_stream_carries_the_output_and_ends_with_the_usual_result(service, way):
    paying = service.wallet().pay() if way == "x402" else (await service.agent(funds=PRICE))[1]
    code = r"printf 'ž\r\n\ndata: x\n\n'; echo oops >&2; exit 3"

    reply, seen = await read_all(service, program(code, "bash"), paying)

    name, result = seen[-1]
    assert (name, result["exitCode"]) == ("result", 3)
    fitting("execute-response", result)
    assert printed(seen) == result["stdout"] == "ž\r\n\ndata: x\n\n"
    assert printed(seen, "stderr") == "oops\n"
    assert reply.headers["content-type"].startswith("text/event-stream")
    if way == "x402":
        assert decoded(reply.headers["payment-response"])["success"] is True
    else:
        assert result["balance"] == 0


async def test_output_comes_while_the_program_runs_and_silence_is_filled(service, monkeypatch):
    monkeypatch.setattr("app.web.streams.KEEP_ALIVE_SECONDS", 0.05)
    body = program("import time; print(end='early'); time.sleep(99)", timeoutSecs=2)

    _, seen = await read_all(service, body, (await service.agent())[1])

    assert "keep-alive" in [name for name, _ in seen[[n for n, _ in seen].index("output") :]]
    assert (printed(seen), seen[-1][1]["status"]) == ("early", "timeout")


async def test_a_refusal_is_plain_json_with_its_own_status(service):
    broke = (await service.agent(funds=1))[1]

    for paying in ({}, service.wallet(funds=0).pay(), broke):
        reply = await service.execute(program("print('unpaid')"), paying | STREAM)

        assert (reply.status_code, reply.headers["content-type"]) == (402, "application/json")


async def test_not_a_byte_leaves_before_the_money_is_in(own_chain, start_service, monkeypatch):
    service, has_printed, on_output = (
        await start_service(chain=own_chain),
        asyncio.Event(),
        EventStream.on_output,
    )
    monkeypatch.setattr(
        EventStream, "on_output", lambda *output: (on_output(*output), has_printed.set())
    )
    headers = service.wallet().pay() | STREAM
    request = service.http.build_request(
        "POST", "/api/execute", json=program("1/0"), headers=headers
    )
    stop_mining(own_chain)

    answering = asyncio.create_task(service.http.send(request, stream=True))
    await has_printed.wait()
    await asyncio.wait([answering], timeout=0.5)

    assert (answering.done(), service.revenue()) == (False, 0)
    own_chain.ask("evm_setAutomine", True)
    own_chain.ask("evm_mine")
    seen = [event async for event in events(await answering)]
    assert printed(seen, "stderr").endswith("ZeroDivisionError: division by zero\n")
    assert service.revenue() == PRICE


@pytest.mark.parametrize("way", ["fresh x402 payment", "credit"])
async def test_a_dropped_stream_is_collected_by_a_retry_at_no_charge(service, runs, way):
    wallet, before = service.wallet(), service.revenue()
    agent, key = await service.agent(funds=2 * PRICE)
    key |= {"Idempotency-Key": "job-1"}
    payer, pay = (agent, key.copy) if way == "credit" else (wallet.address, wallet.pay)
    body = program("echo $SRANDOM; echo done", "bash")
    runs.may_end.clear()
    async with stream(service, body, pay()) as reply:
        first = await anext(data["text"] async for name, data in events(reply) if name == "output")
    await first_claim(service, payer, lambda claim: claim.attended_by is None)
    runs.may_end.set()

    _, seen = await read_all(service, body, pay())

    result = seen[-1][1]
    assert result["output"].split() == [first.split()[0], "done"]
    assert (service.revenue() - before, result.get("balance")) == (
        (0, 0.02) if way == "credit" else (PRICE, None)
    )


async def test_a_reader_that_stalls_is_told_what_it_missed_and_gets_the_whole_result(service):
    size = 4_000_000
    body = program(f"head -c {size} /dev/zero", "bash", "standard")
    key = (await service.agent())[1] | {"Idempotency-Key": "job-1"}

    async with stream(service, body, key) as reply:
        # The run ends though nobody reads its stream.
        assert (await service.execute(body, key)).json()["success"]
        seen = [event async for event in events(reply)]

    skipped = sum(data["characters"] for name, data in seen if name == "missed")
    assert len(printed(seen)) + skipped == size == len(seen[-1][1]["stdout"])
    assert skipped > 0


@pytest.mark.slow
async def test_a_program_may_outlast_thirty_seconds_streamed_or_not(start_service):
    service = await start_service(slots=12)
    body = program('import time; time.sleep(35); print("ok")', tier="standard", timeoutSecs=60)

    plain, (_, seen) = await asyncio.gather(
        service.execute(body, service.wallet().pay()),
        read_all(service, body, service.wallet().pay()),
    )

    assert plain.json()["output"] == seen[-1][1]["output"] == "ok\n"
    assert seen.count(("keep-alive", None)) >= 3
