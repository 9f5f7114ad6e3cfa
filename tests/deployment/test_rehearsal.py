"""The built image under the limits of Fly.io, Coinbase's facilitator and a free RPC plan."""

import asyncio
import functools
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from eth_account import Account

from app.devnet.anvil import free_port
from bench.chaos import verdict
from bench.chaos.faults import FaultPicker
from bench.chaos.upstream import ACCOUNT_REFUSED, AFTER_BROADCAST, REFUSAL, Facilitator, Node
from harness import npm
from harness.services import eventually
from harness.wallets import PRICE
from tests.clients.test_stock_clients import EXAMPLE, buy_with_node, buy_with_python
from tests.packaging.test_image import FLY, container, docker, image

__all__ = ["image"]

pytestmark = [pytest.mark.docker, pytest.mark.postgres, pytest.mark.slow, pytest.mark.timeout(1500)]

FUNDS = 100 * PRICE
ERRORS = (*AFTER_BROADCAST, REFUSAL, ACCOUNT_REFUSED)
# The answers to these errors. After each, docs/guarantees.md says to send the request again.
RETRIED = ("settlement_unknown", "cannot_settle", REFUSAL)
# In the container's own mount namespace. `cpu` is left as an empty folder.
WITH_FLYS_CGROUPS = (
    *("sh", "-ec"),
    """
    mount -o remount,bind,rw /sys/fs/cgroup
    cd /sys/fs/cgroup
    if [ -L cpu ]; then
        rm cpu && mkdir cpu
    else
        mkdir cpu,cpuacct && mount --bind cpu cpu,cpuacct && umount cpu
    fi
    cd / && exec "$@"
    """,
    "sh",
)
PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={database_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pool_mode = session
auth_type = trust
auth_file = {users}
"""


@pytest.fixture
async def pooled_database(postgres):
    """The URL of an empty database behind PgBouncer."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    assert program, "PgBouncer is not installed: apt-get install pgbouncer"
    direct, port = urlsplit(postgres.new_database()), free_port()
    with tempfile.TemporaryDirectory(prefix="tollbox-pgbouncer-") as folder:
        shutil.chown(folder, "nobody")  # It refuses to run as root.
        users, settings = Path(folder, "users"), Path(folder, "pgbouncer.ini")
        users.write_text(f'"{direct.username}" ""\n')
        settings.write_text(PGBOUNCER.format(database_port=direct.port, port=port, users=users))
        with subprocess.Popen([program, settings], user="nobody") as pooler:
            try:
                await eventually(lambda: is_listening(port))
                yield direct._replace(netloc=f"{direct.username}@127.0.0.1:{port}").geturl()
            finally:
                pooler.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def without_chance(seed):
    faults = FaultPicker(seed)
    faults.calm = True
    return faults


async def until_healthy(url, name):
    async def is_healthy():
        await asyncio.sleep(0.5)
        assert await run_docker("inspect", "--format={{.State.Running}}", name) == "true"
        async with httpx.AsyncClient(trust_env=False) as http:
            with suppress(httpx.TransportError):
                return (await http.get(f"{url}/health.json")).is_success
        return False

    await eventually(is_healthy, 300)


async def run_docker(*words):
    """On a thread, since the node and the facilitator answer from this event loop."""
    return await asyncio.to_thread(docker, *words)


async def buy_until_served(buy, wallet, url):
    """Sends the same request again after each error that asks for that."""
    for _ in range(30):
        try:
            return await buy(wallet, f"{url}/api/execute", EXAMPLE)
        except AssertionError as error:  # It holds the body of the answer.
            if not any(code in str(error) for code in RETRIED):
                raise
        await asyncio.sleep(2)
    pytest.fail("the client was never served")


async def test_the_image_serves_the_stock_clients_and_passes_the_audit(
    image, own_chain, pooled_database
):
    chain, payee, port = own_chain, Account.create().address, free_port()
    scripts, url = npm.node_modules().parent, f"http://127.0.0.1:{port}"
    clients = {
        Account.create(): buy_with_python,
        Account.create(): functools.partial(buy_with_node, scripts / "fetch-v2.mjs"),
        Account.create(): functools.partial(buy_with_node, scripts / "fetch-v1.mjs"),
    }
    for wallet in clients:
        chain.mint(wallet.address, FUNDS)
    chain.ask("evm_setAutomine", False)
    chain.ask("evm_setIntervalMining", 2)
    node = Node(chain, without_chance(1))
    facilitator = Facilitator(chain, without_chance(1), without_chance(1))
    node.per_second = 15

    async with node.listening() as rpc_url, facilitator.listening() as facilitator_url:
        variables = FLY["env"] | {
            "FLY_PRIVATE_IP": "::1",
            "TOLLBOX_HOST": "127.0.0.1",
            "TOLLBOX_PORT": port,
            "TOLLBOX_PUBLIC_URL": url,
            "TOLLBOX_PAY_TO": payee,
            "TOLLBOX_RPC_URL": rpc_url,
            "TOLLBOX_FACILITATOR_URL": facilitator_url,
            "TOLLBOX_DATABASE_URL": pooled_database,
            "TOLLBOX_POOL_MIB": 32,
        }
        command = (*WITH_FLYS_CGROUPS, *shlex.split(FLY["processes"]["app"]))
        with container(image, variables, command) as name:
            await until_healthy(url, name)
            assert await run_docker("exec", name, "ls", "-A", "/sys/fs/cgroup/cpu") == ""

            receipts = []
            for count, error in enumerate(ERRORS, 1):
                facilitator.faults.planned += [error] * len(clients)
                sales = await asyncio.gather(
                    *(buy_until_served(buy, wallet, url) for wallet, buy in clients.items())
                )
                assert [answer["output"] for answer, _ in sales] == ["6\n"] * len(clients)
                assert {chain.balance(each.address) for each in clients} == {FUNDS - count * PRICE}
                receipts += [receipt["transaction"] for _, receipt in sales]

            await facilitator.land_the_rest()
            assert set(facilitator.faults.happened) == set(ERRORS)
            assert sorted(verdict.transfers(chain, payee).values()) == sorted(receipts)
            assert chain.balance(payee) == len(ERRORS) * len(clients) * PRICE

            await until_healthy(url, name)
            assert "scans 5 blocks at once" in await run_docker("exec", name, "tollbox", "doctor")
            audit = await run_docker("exec", name, "tollbox", "ledger", "audit")
            assert "The ledger and the chain agree." in audit
