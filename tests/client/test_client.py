"""`tollbox.Client` and the commands that use it, against a real service."""

import asyncio
import json
import sys

import httpx
import pytest
from eth_account import Account
from mcp import Client as McpClient
from mcp import StdioServerParameters
from sqlalchemy import update

from app.store.tables import claims
from harness.channels import FUNDS, units
from harness.commands import run_command
from harness.services import api_key, eventually, sql, variables
from harness.wallets import PRICE, decoded
from tests.client.threads import in_thread
from tests.support.ledger import differences
from tests.support.messages import names
from tollbox import Case, Client, ReceiptError, SpendCapError, TollboxError, UnfinishedError, buyer
from tollbox.answers import Answer
from tollbox.budget import Budget
from tollbox.channel import Channel


@pytest.fixture(scope="module")
async def service(start_shared_service, chain):
    refunder = Account.create()
    chain.mint(refunder.address, FUNDS)
    started = await start_shared_service(metered=True, refund_key=refunder.key.hex())
    yield started
    assert await differences(started) == []


@pytest.fixture
def wallet(service):
    return service.wallet()


@pytest.fixture
def spent(service, wallet):
    return lambda: FUNDS - service.chain.balance(wallet.address)


@pytest.fixture
def connect(service, wallet):
    return lambda **options: Client(service.url, wallet_key=wallet.account.key.hex(), **options)


def lose_answers(client, count):
    """The next answers to paid requests arrive, and are then dropped."""
    left = [None] * count

    def drop(reply):
        if left and reply.status_code == 200:
            left.pop()
            reply.read()
            raise httpx.ReadError("lost")

    client.http.event_hooks = {"response": [drop]}


@in_thread
def test_a_run_takes_files_and_gives_typed_results(connect, spent, tmp_path):
    (tmp_path / "c").write_bytes(b"\xff")
    files = {"a": "é", "b": b"\0", "c": tmp_path / "c"}
    code = "open('all', 'wb').write(b''.join(open(name, 'rb').read() for name in 'abc'))"

    with connect() as client:
        result = client.run(code, notebook=True, files=files, receipt=True)
        graded = client.run(
            "read -r n; echo $((2 * n))", "bash", cases=[Case("1", "2"), {"stdin": "x y"}]
        )
        signer = client.http.get("/api/signers").json()["current"]

    assert (result.stdout, result.files[0].data) == ("4\n", "é".encode() + b"\0\xff")
    result.verify(signer)
    assert (result.receipt["signer"], result.request["receipt"]) == (signer, True)
    with pytest.raises(ReceiptError):
        graded.verify(signer)
    assert ([each.passed for each in graded.cases], graded.passed) == ([True, False], 1)
    assert units(client.spent) == spent() == 2 * PRICE


@pytest.mark.parametrize("channel", [False, True])
@in_thread
def test_lost_answers_are_fetched_again_and_paid_once(connect, spent, channel):
    with connect(channel=channel) as client:
        lose_answers(client, 2)
        first = client.run("echo $SRANDOM", "bash")
        lose_answers(client, buyer.TRIES)
        with pytest.raises(UnfinishedError) as unfinished:
            client.run("echo 2", "bash")
        second = client.run("echo 2", "bash", idempotency_key=unfinished.value.idempotency_key)
        if channel:
            client.refund_channel()

    assert (second.output, spent()) == ("2\n", units(first.charged + second.charged))


@in_thread
def test_the_caps_hold_and_refusals_cost_nothing(connect, spent):
    with connect(max_price=0.019) as client, pytest.raises(SpendCapError) as refused:
        client.run("1")
    assert (refused.value.code, refused.value.price) == ("over_max_price", PRICE)
    with connect(budget=0.05) as client:
        client.run("1")
        with pytest.raises(TollboxError) as refused:
            client.run("1", "cobol")
        client.run("2")
        with pytest.raises(SpendCapError, match=r"\$0.04.*\$0.05"):
            client.run("3")

    assert (refused.value.status, refused.value.code, spent()) == (400, "invalid_request", 40_000)


@in_thread
def test_a_new_client_takes_up_the_channel_and_gets_the_rest_back(connect, spent):
    charges = []
    for _ in range(2):
        with connect(channel=True) as client:
            charges += [units(client.run("1").charged) for _ in range(3)]
    assert spent() == 100_000

    with connect(channel=True) as client:
        refunds = [client.refund_channel() for _ in range(2)]

    assert (list(map(units, refunds)), spent()) == ([100_000 - sum(charges), 0], sum(charges))


@in_thread
def test_a_new_client_collects_a_channels_first_result_after_later_calls(connect, spent):
    with connect(channel=True) as client:
        first = client.run("1", idempotency_key="first")
        # Together they cost more than the first voucher was for.
        later = [client.run("head -c 7M /dev/zero > out/a", "bash").charged for _ in range(6)]
    assert units(sum(later)) > PRICE

    with connect(channel=True) as client:
        again = client.run("1", idempotency_key="first")
        assert again.raw == first.raw | {"repeated": True, "ranAt": again.ran_at}
        client.refund_channel()

    assert spent() == units(first.charged + sum(later))


async def test_a_server_cannot_talk_a_channel_into_owing_more(service, wallet):
    challenge = decoded((await service.http.get("/api/execute")).headers["payment-required"])
    channel = Channel(wallet.account.key.hex(), 0, 100_000, Budget(None))
    sent = decoded(channel.pay(challenge, "key")["PAYMENT-SIGNATURE"])["payload"]["voucher"]
    challenge["accepts"][1]["extra"] |= {
        "channelState": {"chargedCumulativeAmount": "90000", "balance": "100000"},
        "voucherState": {"signedMaxClaimable": "90000", "signature": sent["signature"]},
    }
    code = "invalid_batch_settlement_evm_cumulative_amount_mismatch"

    with pytest.raises(TollboxError, match="more than it has signed for"):
        channel.wants_new_payment(Answer(402, {"code": code}, challenge), "key")


@in_thread
def test_a_key_whose_answer_was_lost_is_bought_once(connect, spent):
    with connect() as client:
        lose_answers(client, 1)
        key = client.buy_key("mine", 0.25, metered=True)
    with connect(api_key=key.api_key) as client:
        result = client.run("1")

        assert (client.key().balance, spent()) == (result.balance, 250_000)
        assert key.api_key not in repr(key)


@in_thread
def test_the_key_commands(service, wallet, spent, tmp_path):
    def tollbox(*words, **settings):
        given = variables(url=service.url, wallet_key=wallet.account.key.hex(), **settings)
        done = run_command(words, given, tmp_path)
        return done.stdout.strip() or done.stderr

    key = {"api_key": tollbox("key", "buy", "--amount", "0.2", "--daily-limit", "1")}
    (tmp_path / "one.sh").write_text("echo 1 > out/result.json")
    tollbox("run", "one.sh", "--receipt", **key)
    signer = httpx.get(f"{service.url}/api/signers").json()["current"]
    words = ["verify", "out/result.json", "--request", "out/request.json", "--signer", signer]

    assert run_command(words, variables(), tmp_path).returncode == 0
    assert (tmp_path / "out/returned-result.json").read_text() == "1\n"
    assert (tollbox("key", "topup", "0.12", **key), spent()) == ("$0.30", 320_000)
    sql(service, update(claims).values(check_at=None))
    assert names(tollbox("key", "withdraw", "0.25", **key), f"$0.25 {wallet.address}")
    assert tollbox("key", "balance", **key) == "$0.05"
    lines = [line.split()[1:3] for line in tollbox("key", "statement", **key).splitlines()]
    assert lines == [
        ["withdrawal", "-0.250000"],
        ["topup", "0.120000"],
        ["charge", "-0.020000"],
        ["topup", "0.200000"],
    ]
    assert tollbox("key", "statement", "--csv", **key).startswith("id,at,kind,amount,")
    assert tollbox("key", "balance") == "$0.05"


def bridge(service, *words, **settings):
    arguments = ["-m", "app.cli", "mcp", "--url", service.url, *words]
    given = StdioServerParameters(command=sys.executable, args=arguments, env=variables(**settings))
    return McpClient(given)


@pytest.mark.slow
async def test_the_mcp_bridge_pays_from_a_wallet_within_its_budget(service, wallet, spent):
    long = {"code": "sleep 1; seq 5000", "language": "bash"}
    async with bridge(service, "--budget", "0.05", wallet_key=wallet.account.key.hex()) as host:
        tool, *_ = (await host.list_tools()).tools
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(host.call_tool(tool.name, long), 0.5)
        repeated = await host.call_tool(tool.name, long)
        linked = await host.read_resource(repeated.structured_content["links"][0]["uri"])
        results = [
            await host.call_tool(tool.name, {"code": code, "language": language})
            for code, language in (("1", "cobol"), ("print(2)", "python"), ("3", "python"))
        ]

    assert linked.contents[0].text.endswith("4999\n5000\n")
    assert [each.is_error for each in results] == [True, False, True]
    assert json.loads(results[1].content[0].text)["output"] == "2\n"
    assert ("$0.05" in results[2].content[0].text, spent()) == (True, 2 * PRICE)


@pytest.mark.slow
async def test_the_mcp_bridge_pays_by_channel_or_by_key(service, wallet, spent):
    (_, key), run = await service.agent(), {"code": "1", "language": "python"}
    async with bridge(service, "--channel", wallet_key=wallet.account.key.hex()) as host:
        results = [(await host.call_tool("execute", run)).structured_content for _ in range(2)]
    async with bridge(service, api_key=api_key(key), url=service.url) as host:
        assert (await host.call_tool("execute", run)).structured_content["balance"] == 99.98

    await eventually(lambda: spent() == sum(units(each["charged"]) for each in results))
