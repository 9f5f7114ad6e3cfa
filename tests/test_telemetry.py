"""The log of a real server process."""

import json
import subprocess
import sys

import pytest
from eth_account import Account

from app.devnet.anvil import free_port
from harness.services import Service, as_process, program

SECRET = "a-caller's-secret"


async def test_the_log_is_json_with_request_ids_and_holds_nothing_of_a_callers(tmp_path):
    given = {"port": free_port(), "data_dir": tmp_path / "data", "pool_mib": 0}
    given |= {"pay_to": Account.create().address, "log_level": "debug"}
    service = Service(None, given)
    wallet = service.wallet(funds=0)
    payments = [wallet.authorize(), wallet.authorize(100_000), wallet.authorize(1)]
    body = program("print('marked-code'.upper()); 1 / 0", stdin="marked-input")
    with as_process(["dev"], given, tmp_path / "log"):
        async with service.http as http:
            await http.post("/dev/faucet", json={"address": wallet.address})
            paid = await service.execute(body, wallet.header(payments[0]))
            name = {"name": "marked-name"}
            bought = await http.post("/api/agents", json=name, headers=wallet.header(payments[1]))
            key = bought.json()["apiKey"]
            others = [
                await service.execute(body, {"Authorization": f"Bearer {key}"}),
                await service.execute(body, wallet.header(payments[2])),
                await http.post("/api/execute", content=b'{"code": "marked-broken'),
                await http.get("/marked-path?key=marked-query"),
            ]
            await http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "marked-method"})

    log = (tmp_path / "log").read_text()
    assert "MARKED-CODE" in paid.json()["output"]
    assert [reply.status_code for reply in others] == [200, 402, 400, 404]
    relayer_key = (tmp_path / "data/chain/relayer.key").read_text()
    signatures = [payment.signature.hex()[:32] for payment in payments]
    headers = [wallet.header(payment)["PAYMENT-SIGNATURE"][:60] for payment in payments]
    for secret in ("marked", "ZeroDivision", key, relayer_key, *signatures, *headers):
        assert secret.lower() not in log.lower()
    # Before it serves, `dev` says in plain words what it started.
    lines = [json.loads(line) for line in log[log.index("{") :].splitlines()]
    assert all({"event", "level", "timestamp"} <= line.keys() for line in lines)
    of_the_call = [line for line in lines if line.get("request_id") == paid.headers["x-request-id"]]
    assert [line["event"] for line in of_the_call] == ["settlement", "request"]
    assert (of_the_call[1]["route"], of_the_call[1]["status"]) == ("/api/execute", 200)


@pytest.mark.parametrize(
    ("fault", "exception"),
    [
        ("try: fail()\nexcept ValueError: structlog.get_logger().exception('ours')", "ValueError"),
        ("try: fail()\nexcept ValueError: logging.getLogger('x').exception(secret)", "ValueError"),
        ("logging.getLogger('x').warning('bad request: %s', secret)", None),
        ("logging.getLogger('x').critical(f'bad request: {secret}')", None),
        ("warnings.warn(secret)", None),
        ("structlog.get_logger().info('ours', error=ValueError(secret))", None),
        ("threading.Thread(target=fail).start()", "ValueError"),
        ("type('Doomed', (), {'__del__': fail})()", "ValueError"),
        (
            "async def main(): asyncio.get_running_loop().call_soon(fail, secret)\n"
            "asyncio.run(main())",
            "ValueError",
        ),
    ],
)
@pytest.mark.slow
def test_an_error_is_logged_by_its_place_and_never_by_its_text(fault, exception):
    script = (
        "import asyncio, logging, structlog, sys, threading, warnings\n"
        "from app.telemetry import configure_logs\n"
        "configure_logs('debug')\n"
        "secret = sys.argv[1]\n"
        "def fail(*_): raise ValueError(secret)\n"
    )
    command = [sys.executable, "-c", script + fault, SECRET]

    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert SECRET not in log
    line = json.loads(log)
    assert line.get("exception") == exception
    assert ("<string>:5" in line.get("frames", ())) == bool(exception)
