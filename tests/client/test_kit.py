"""Streams, batches and asyncio, and the mistakes that a new buyer makes."""

import asyncio
import inspect
import threading
import time
from types import SimpleNamespace

import httpx
import pytest

from harness.services import api_key, eventually
from harness.wallets import PRICE
from tests.client.threads import in_thread
from tests.support.ledger import claims_of
from tollbox import (
    AsyncClient,
    AsyncJob,
    AsyncWorkspace,
    CallbackError,
    Client,
    Job,
    SpendCapError,
    TollboxError,
    Workspace,
    answers,
    challenge,
    streams,
)

CHATTY = "import sys; print('a\\u2028b', flush=True); print('e', file=sys.stderr); print('c')"


@pytest.fixture(scope="module")
async def service(start_shared_service):
    return await start_shared_service(metered=True, slots=8)


@pytest.fixture
def wallet(service):
    return service.wallet()


@pytest.fixture
def options(service, wallet):
    return {"url": service.url, "wallet_key": wallet.account.key.hex()}


@pytest.fixture
def spent(service, wallet):
    return lambda: 10_000_000 - service.chain.balance(wallet.address)


def joined(pieces):
    return ["".join(text for name, text in pieces if name == it) for it in ("stdout", "stderr")]


@pytest.mark.parametrize("fault", [None, "dropped", "missed"])
@in_thread
def test_the_pieces_add_up_to_the_result_which_is_charged_once(options, spent, monkeypatch, fault):
    real, pieces = streams._events, []

    def events(reply):
        yield next(found := real(reply))
        if fault == "dropped":
            raise httpx.ReadError("cut")
        yield from [("missed", next(found))] if fault else []
        yield from found

    monkeypatch.setattr(streams, "_events", events)

    with Client(**options) as client:
        result = client.run(CHATTY, on_output=lambda *piece: pieces.append(piece))

    assert joined(pieces) == [result.stdout, result.stderr] == ["a\u2028b\nc\n", "e\n"]
    assert (spent(), client.spent) == (PRICE, 0.02)


@in_thread
def test_streams_by_channel_take_one_deposit(options, spent):
    with Client(**options, channel=True, budget="0.10") as client:
        charged = [client.run("1", on_output=print).charged for _ in range(3)]
        client.refund_channel()

    assert spent() == round(sum(charged) * 10**6)


async def test_a_batch_runs_side_by_side_in_order_and_within_its_budget(service, runs):
    agent, key = await service.agent()
    allowed = (await service.http.get("/health.json")).json()["tiers"]["basic"]["atOncePerPayer"]
    programs = [{"code": "1", "language": "cobol"}, *(f"print({n})" for n in range(14))]
    runs.may_go.clear()

    async with AsyncClient(service.url, api_key=api_key(key), budget=12 * 0.02) as client:
        batch = asyncio.create_task(client.run_many(programs, tier="basic"))
        await eventually(lambda: runs.started == allowed)
        runs.may_go.set()
        refused, *results = await batch

    unpaid = [each for each in results if isinstance(each, SpendCapError)]
    assert (allowed > 1, refused.status, len(unpaid), len(claims_of(service, agent))) == (
        True,
        400,
        2,
        12,
    )
    assert all(each in unpaid or each.stdout == f"{n}\n" for n, each in enumerate(results))


@in_thread
def test_a_bad_program_in_a_batch_costs_no_other_its_result(options, spent):
    with Client(**options) as client:
        with pytest.raises(TypeError):
            client.run_many("print(1)")
        good, *bad = client.run_many(
            ["print(1)", {"code": "2", "teir": "basic"}, {"files": {"a": 1}}]
        )

    assert (good.stdout, [each.code for each in bad], spent()) == (
        "1\n",
        ["invalid_call"] * 2,
        PRICE,
    )


@in_thread
def test_a_callback_that_fails_does_not_cost_the_result(options):
    with Client(**options) as client, pytest.raises(CallbackError) as failed:
        client.run("print(1)", on_output=lambda only_text: None)

    assert (failed.value.result["stdout"], client.spent) == ("1\n", 0.02)


async def test_a_cancelled_batch_starts_no_further_run(service, runs):
    agent, key = await service.agent()
    runs.may_go.clear()

    async with AsyncClient(service.url, api_key=api_key(key)) as client:
        batch = asyncio.create_task(client.run_many(["1"] * 50))
        await eventually(lambda: runs.started)
        batch.cancel()
        await asyncio.wait([batch])
        runs.may_go.set()
        await eventually(lambda: client.spent)
        await client.run("print('after them')")

    assert len(claims_of(service, agent)) <= 10


@pytest.mark.parametrize("many", [False, True])
async def test_repeating_a_cancelled_call_collects_it_and_pays_once(options, spent, runs, many):
    def call():
        return client.run_many(["print(1)"]) if many else client.run("print(1)")

    runs.may_go.clear()
    async with AsyncClient(**options) as client:
        first = asyncio.create_task(call())
        await eventually(lambda: runs.started)
        first.cancel()
        await asyncio.wait([first])
        runs.may_go.set()
        await eventually(lambda: client.spent)
        result = await call()
        assert ((result[0] if many else result).output, spent()) == ("1\n", PRICE)
        await call()

    assert spent() == 2 * PRICE


@pytest.mark.parametrize(
    "pair", [(Client, AsyncClient), (Workspace, AsyncWorkspace), (Job, AsyncJob)]
)
def test_every_method_has_its_async_form(pair):
    blocking, awaitable = (dict(inspect.getmembers(each, inspect.isfunction)) for each in pair)

    for name in (each for each in blocking if not each.startswith("_")):
        wanted = inspect.signature(blocking[name]).parameters.keys() - {"stop"}
        assert inspect.signature(awaitable[name]).parameters.keys() == wanted


async def test_the_async_client_leaves_the_loop_free_and_calls_back_on_it(options):
    """The service runs on this loop, so a client that blocked would get no answer."""
    seen = []

    async def on_output(stream, text):
        seen.append((threading.current_thread(), text))

    async with AsyncClient(**options) as client:
        await client.run("echo 6", "bash", on_output=on_output)
        bought = await client.buy_key("mine", 6 * 0.02 + 1e-12)
    async with AsyncClient(options["url"], api_key=bought.api_key) as client:
        assert [entry.amount async for entry in client.statement()] == [0.12]

    assert seen == [(threading.current_thread(), "6\n")]


@pytest.mark.parametrize("error", [-3600, 3600])
@in_thread
def test_a_wrong_clock_still_pays(options, monkeypatch, error):
    for module in (answers, challenge):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: time.time() + error))

    with Client(**options) as client:
        assert client.run("print(1)").success


@in_thread
def test_a_redirect_names_its_target_and_is_not_followed(options, intercept, spent):
    intercept(lambda *_: httpx.Response(308, headers={"location": "https://new.example/w/secret"}))

    with Client(**options) as client, pytest.raises(TollboxError) as refused:
        client.run("1")

    assert ("https://new.example" in str(refused.value), "secret" in str(refused.value)) == (
        True,
        False,
    )
    assert spent() == 0


@pytest.mark.parametrize("budget", [-1, "much", float("nan")])
def test_a_bad_amount_is_named(budget):
    with pytest.raises(TollboxError, match="budget"):
        Client(budget=budget)


async def test_a_request_without_a_tier_buys_the_standard_one(service):
    agent, key = await service.agent()

    await service.execute({"code": "1", "language": "python"}, key)

    assert [each.tier for each in claims_of(service, agent)] == ["standard"]
