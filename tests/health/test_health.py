import asyncio
import secrets

import jsonschema_rs
import pytest
from eth_account import Account
from structlog.testing import capture_logs

from app import VERSION
from app.health import monitor
from app.sandbox.pool import Pool
from app.sandbox.program import SandboxError
from app.sandbox.sandbox import Sandbox
from app.server import application
from app.web import contract
from harness.services import eventually, program
from tests.support.messages import names
from tollbox.contract.service import Health


@pytest.fixture
def watchful(monkeypatch):
    """Checks come every fraction of a second instead of every minute."""
    monkeypatch.setattr(monitor, "REFRESH_SECONDS", 0)
    monkeypatch.setattr(application, "RETRY_SECONDS", 0.2)


async def report(service, status=200, where=lambda _: True):
    """The report, checked against its schema, once it has this status."""

    async def read():
        reply = await service.http.get("/health.json")
        jsonschema_rs.validate(contract.schema(Health), reply.json(), validate_formats=True)
        return reply.status_code == status and where(reply.json()) and reply.json()

    return await eventually(read, 90)


async def test_the_report_says_what_real_runs_and_the_settings_say(start_service):
    service = await start_service(prices="premium=0.05", slots=8)
    assert (await report(service))["recent"]["successRate"] is None
    code = "import platform; print(platform.python_version()); exit(1)"
    ran = (await service.execute(program(code), service.wallet().pay())).json()

    found = await report(service, where=lambda found: found["recent"]["calls"])

    assert (found["status"], found["version"], found["network"]) == ("ok", VERSION, "base-sepolia")
    assert found["checks"] == {"sandbox": "ok", "database": "ok", "settlement": "ok"}
    assert found["languages"].keys() == {"python", "javascript", "typescript", "bash"}
    assert found["languages"]["python"] == ran["stdout"].strip()
    prices = {name: tier["price"] for name, tier in found["tiers"].items()}
    assert prices == {"basic": "0.02", "standard": "0.02", "premium": "0.05"}
    assert found["capacity"] == {"slots": 8, "free": 8, "queued": 0}
    assert (found["recent"]["calls"], found["recent"]["successRate"]) == (1, 1)
    assert found["recent"]["medianMs"] == pytest.approx(ran["executionTime"], abs=0.01)
    assert (await service.http.get("/health")).json().keys() == found.keys()
    assert (await service.http.head("/health.json")).status_code == 200


async def test_probes_start_no_sandbox(service, monkeypatch):
    taken, take = [], Pool.take
    monkeypatch.setattr(Pool, "take", lambda *a, **k: taken.append(a) or take(*a, **k))

    replies = await asyncio.gather(*(service.http.get(p) for p in ["/health.json", "/ready"] * 20))

    assert {reply.status_code for reply in replies} == {200}
    assert len(taken) <= 4  # The minute's own canaries may fall due.


@pytest.mark.usefixtures("watchful")
async def test_a_relayer_without_gas_is_unhealthy_but_ready_and_recovers(start_service, chain):
    key = secrets.token_hex(32)
    with capture_logs() as logs:
        service = await start_service(relayer_key=key)
        found = await report(service, 503)
    refused = await service.execute(program("1"), service.wallet().pay())

    assert (found["status"], found["checks"]["sandbox"]) == ("unavailable", "ok")
    assert found["reason"] == found["checks"]["settlement"] != "ok"
    address, public = Account.from_key(key).address, (await service.http.get("/")).text
    assert (address in str(logs), address in f"{found} {refused.text} {public}") == (True, False)
    assert (await service.http.get("/ready")).status_code == 200
    chain.give_ether(Account.from_key(key).address)
    assert "reason" not in await report(service)


async def test_a_node_of_another_chain_is_named_only_in_the_log(start_service, chain):
    with capture_logs() as logs:
        service = await start_service(network="base", rpc_url=f"{chain.url}/?key=hunter2")
        found = await report(service, 503)

    assert names(str(logs), "TOLLBOX_RPC_URL 84532 base")
    assert ("TOLLBOX_" in str(found), "hunter2" in f"{found} {logs}") == (False, False)
    assert (await service.http.get("/ready")).status_code == 200


@pytest.mark.usefixtures("watchful")
async def test_failing_sandboxes_make_it_unready_until_they_work(start_service, monkeypatch):
    async def fail(*_):
        raise SandboxError("the kernel said no")

    service = await start_service()
    with monkeypatch.context() as broken:
        broken.setattr(Sandbox, "run", fail)

        found = await report(service, 503)
        assert (found["checks"]["sandbox"] != "ok", "kernel" in str(found)) == (True, False)
        assert (await service.http.get("/ready")).status_code == 503

    await report(service)
    assert (await service.http.get("/ready")).status_code == 200


@pytest.mark.postgres
@pytest.mark.usefixtures("watchful")
async def test_a_lost_database_makes_it_unready_until_it_is_back(start_service, postgres):
    service = await start_service(database_url=postgres.new_database())
    postgres.stop()
    try:
        assert (await report(service, 503))["checks"]["database"] != "ok"
        assert (await service.http.get("/ready")).status_code == 503
    finally:
        postgres.start()

    await report(service)
