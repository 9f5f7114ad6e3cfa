"""Foundry's anvil, with Base Sepolia's chain id, and our stand-ins at the real addresses."""

import fcntl
import platform
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from eth_utils.conversions import to_hex

from app.chain.channel_states import MULTICALL
from app.chain.rpc import ChainError
from app.sandbox import toolchain
from tollbox.contract.x402.escrow import COLLECTOR, ESCROW
from tollbox.contract.x402.networks import NETWORKS
from tollbox.contract.x402.usdc import encode_call

NETWORK = NETWORKS["base-sepolia"]
CONTRACTS = {"usdc": NETWORK.usdc, "escrow": ESCROW, "collector": COLLECTOR, "multicall": MULTICALL}
_HERE = Path(__file__).parent
_VERSION = "1.7.1"
_MINTER = "0x" + "40" * 20
_BASE_FEE = 5_000_000  # About what Base asks.
# Without blocks, an unused authorization never expires, and the service takes the node for stale.
HEARTBEAT_SECONDS = 10


def install(home: Path, say: toolchain.Progress) -> Path:
    cpu = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    package = f"@foundry-rs/anvil-{sys.platform}-{cpu}"
    folder = home / f"anvil-{_VERSION}"
    binary = folder / "node_modules" / package / "bin/anvil"
    if not binary.exists():
        say("Fetching anvil, the local chain")
        toolchain.npm_install(toolchain.node(home, say), folder, f"{package}@{_VERSION}")
        binary.chmod(0o755)
    return binary


def free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", preferred)) as listener:
            return int(listener.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return free_port()


class Anvil:
    def __init__(self, url: str, http: httpx.Client) -> None:
        self.url, self._http = url, http

    def ask(self, method: str, *params: object) -> Any:
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = self._http.post(self.url, json=call).json()
        if "error" in reply:
            raise ChainError(reply["error"]["message"])
        return reply["result"]

    def send(self, data: bytes, *, sender: str = _MINTER, to: str = NETWORK.usdc) -> str:
        """Sends a transaction as anyone, and waits for its block."""
        self.give_ether(sender)
        self.ask("anvil_impersonateAccount", sender)
        tx: str = self.ask("eth_sendTransaction", {"from": sender, "to": to, "data": to_hex(data)})
        deadline = time.monotonic() + 10
        while self.ask("eth_getTransactionReceipt", tx) is None and time.monotonic() < deadline:
            time.sleep(0.002)
        return tx

    def mint(self, address: str, amount: int) -> None:
        self.send(encode_call("mint(address,uint256)", address.lower(), amount))

    def balance(self, address: str) -> int:
        call = {
            "to": NETWORK.usdc,
            "data": to_hex(encode_call("balanceOf(address)", address.lower())),
        }
        return int(self.ask("eth_call", call, "latest"), 16)

    def catch_up(self) -> None:
        """Mines a block with the present time, unless the chain's clock is ahead of it."""
        latest = self.ask("eth_getBlockByNumber", "latest", False)
        if int(latest["timestamp"], 16) < (now := int(time.time())) - 1:
            self.ask("evm_mine", now)

    def give_ether(self, address: str) -> None:
        self.ask("anvil_setBalance", address, hex(100 * 10**18))


@contextmanager
def running(binary: Path, folder: Path, *, lasting: bool = True) -> Iterator[Anvil]:
    """`lasting` saves the state every second and on exit, and starts from what was saved."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "port").open("a+") as lock, (folder / "log").open("w") as log:
        _wait_for_predecessor(lock.fileno(), folder)
        lock.seek(0)
        port = free_port(int(lock.read() or 0))
        lock.truncate(0)
        print(port, file=lock, flush=True)
        command = [sys.executable, "-I", "-S", _HERE / "keeper.py", binary, "--quiet", "--no-cors"]
        command += ["--host", "127.0.0.1", "--port", port, "--chain-id", NETWORK.chain_id]
        command += ["--accounts", 0, "--base-fee", _BASE_FEE, "--prune-history", 128]
        command += ["--block-time", HEARTBEAT_SECONDS, "--mixed-mining", "--cache-path", folder]
        command += ["--state", folder / "state.json", "--state-interval", 1] if lasting else []
        with (
            # In a session of its own, so that Ctrl-C leaves it up while the server drains.
            subprocess.Popen(
                [str(each) for each in command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            ) as keeper,
            httpx.Client(trust_env=False, timeout=30) as http,
        ):
            anvil = Anvil(f"http://127.0.0.1:{port}", http)
            while not _place_contracts(anvil):
                if keeper.poll() is not None:
                    raise ChainError(f"anvil did not start: {(folder / 'log').read_text()[-500:]}")
                time.sleep(0.02)
            if lasting:  # A saved chain's clock goes on from its last block.
                anvil.catch_up()
            yield anvil


def url_if_running(folder: Path) -> str | None:
    with (folder / "port").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return f"http://127.0.0.1:{int(lock.read())}"
    return None


def _wait_for_predecessor(lock: int, folder: Path) -> None:
    for _ in range(100):
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    raise ChainError(f"another server is using {folder.parent}: stop it, or pass another folder")


def _place_contracts(anvil: Anvil) -> bool:
    try:
        for name, address in CONTRACTS.items():
            anvil.ask("anvil_setCode", address, (_HERE / f"{name}.hex").read_text().strip())
    except httpx.TransportError:
        return False
    return True
