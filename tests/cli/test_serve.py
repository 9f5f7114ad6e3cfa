"""What `tollbox serve` refuses to start with."""

import os
import socket
from pathlib import Path

import pytest
from eth_account import Account

from app.devnet.anvil import NETWORK
from app.sandbox import choice
from app.sandbox.program import SandboxError
from app.server import wiring
from app.settings import SettingsError, read_settings
from harness.services import on_chain, variables
from tests.support.messages import names

KEY = "5a" * 32


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "TOLLBOX_PAY_TO"),
        ({"payto": "x"}, "TOLLBOX_PAYTO TOLLBOX_PAY_TO"),
    ],
)
async def test_a_refusal_is_one_line_and_leaves_nothing_behind(tollbox, tmp_path, settings, said):
    done = await tollbox("serve", **settings)

    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert names(done.stderr, said)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"pay_to": "0x" + "0" * 40}, "TOLLBOX_PAY_TO"),
        ({"pay_to": NETWORK.usdc}, "TOLLBOX_PAY_TO"),
        ({"pay_to": NETWORK.usdc.replace("C", "c", 1)}, "TOLLBOX_PAY_TO.*checksum"),
        ({"rpc_url": None}, "TOLLBOX_RPC_URL"),
        ({"relayer_key": None}, "TOLLBOX_FACILITATOR_URL.*TOLLBOX_RELAYER_KEY"),
        (
            {"relayer_key": KEY, "facilitator_url": "http://127.0.0.1"},
            "TOLLBOX_FACILITATOR_URL.*TOLLBOX_RELAYER_KEY",
        ),
        (
            {"relayer_key": KEY, "pay_to": Account.from_key(KEY).address},
            "TOLLBOX_RELAYER_KEY.*payee",
        ),
        ({"facilitator_url": "http://127.0.0.1", "cdp_key_id": "x"}, "TOLLBOX_CDP_KEY_SECRET"),
        ({"prices": "gold=1"}, "TOLLBOX_PRICES.*gold.*basic"),
    ],
)
async def test_settings_that_would_lose_money_stop_the_start(start_service, settings, said):
    with pytest.raises(SettingsError, match=said):
        await start_service(**settings)


async def test_a_port_in_use_stops_the_start(start_service):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(SettingsError, match="--port"),
    ):
        await start_service(port=taken.getsockname()[1])


async def test_without_isolation_nothing_is_served(tollbox, chain, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")

    done = await tollbox("serve", **on_chain(chain, tmp_path, backend="docker"))

    assert done.returncode == 1
    assert "DOCKER_HOST" in done.stderr


def test_the_native_backend_serves_strangers_only_as_root(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(choice, "_APPARMOR", tmp_path / "absent")

    with pytest.raises(SandboxError, match=r"needs (root|Linux)"):
        choice.choose("native", for_strangers=True)


def test_asking_for_gvisor_never_gives_less():
    settings = read_settings(variables(backend="native", docker_runtime="runsc"))

    with pytest.raises(SettingsError, match="TOLLBOX_BACKEND=docker"):
        wiring.isolation(settings, for_strangers=True)


def test_a_runtime_that_sandboxes_could_not_see_is_refused(isolation):
    with pytest.raises(SandboxError, match="TOLLBOX_RUNTIME_DIR"):
        choice.Isolation("native", "", Path("/tmp/runtime"), isolation.packages, "", None)
