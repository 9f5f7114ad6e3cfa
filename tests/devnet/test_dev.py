"""`tollbox dev`: its faucet, and what it keeps across a restart."""

import asyncio
import signal
import time

import pytest

from app.devnet import anvil
from app.settings import read_settings
from harness.services import eventually
from harness.wallets import PRICE, Wallet
from tests.support.dev import dev
from tests.support.ledger import keyed, run_of, unique_program

TEN_DOLLARS = 10_000_000


def lag(chain):
    """How far the time of a new block is behind the clock; 0 if it is right."""
    before = time.time()
    chain.ask("evm_mine")
    at = int(chain.ask("eth_getBlockByNumber", "latest", False)["timestamp"], 16)
    return 0 if before - 2 <= at <= time.time() + 2 else before - at


def test_the_chains_clock_is_right_after_a_rest_and_after_a_rush(tmp_path):
    binary = anvil.install(read_settings().runtime_dir, print)
    with anvil.running(binary, tmp_path) as chain:
        for _ in range(30):
            chain.mint("0x" + "12" * 20, 1)
        assert lag(chain) == 0
    time.sleep(4)

    with anvil.running(binary, tmp_path) as chain:
        assert (chain.balance("0x" + "12" * 20), lag(chain)) == (30, 0)


def test_a_state_file_that_was_cut_short_is_reported(tmp_path):
    (tmp_path / "state.json").write_text('{"block": {"num')
    binary = anvil.install(read_settings().runtime_dir, print)

    with pytest.raises(anvil.ChainError, match="state"), anvil.running(binary, tmp_path):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
async def test_money_and_results_survive_a_restart(tmp_path, isolation, number):
    given = {"port": anvil.free_port(), "data_dir": tmp_path / "data", "pool_mib": 32}
    async with dev(given, tmp_path / "log") as service:
        wallet, body = Wallet(service.terms), unique_program()
        gift = await service.http.post("/dev/faucet", json={"address": wallet.address})
        assert gift.json()["rpcUrl"] == service.chain.url
        assert service.chain.balance(wallet.address) == TEN_DOLLARS
        for bad in ({}, {"address": "0x12"}, {"address": [wallet.address]}):
            assert (await service.http.post("/dev/faucet", json=bad)).status_code == 400
        payment = keyed(wallet.pay())
        first = await service.execute(body, payment)
        service.process.send_signal(number)
        await asyncio.to_thread(service.process.wait)
    await eventually(lambda: anvil.url_if_running(given["data_dir"] / "chain") is None)

    async with dev(given, tmp_path / "log") as service:
        assert (service.terms, service.revenue(), lag(service.chain)) == (wallet.terms, PRICE, 0)
        assert run_of(await service.execute(body, payment)) == run_of(first)
        fresh = wallet.pay(valid_after=int(time.time()) - 3)
        assert (await service.execute(unique_program(), fresh)).status_code == 200
        assert service.chain.balance(wallet.address) == TEN_DOLLARS - 2 * PRICE

    audit = await service.command("ledger", "audit")
    assert audit.returncode == 0, audit.stdout
