"""Makes release_N/: what a release stored, on SQLite and on PostgreSQL.

The files are a record, so do not make them again to let a test pass. This script works only with
the code of a commit in RELEASES. As root, with PostgreSQL installed, from the root of this
repository:

    git worktree add ../release c9ea4bb
    make -C ../release .venv/.has-dev
    PYTHONPATH=../release ../release/.venv/bin/python tests/upgrade/make_release.py

For each database, it buys from a real server over HTTP, kills that server, and writes:

    data.tar.xz    the data folder with its chain, the backups and, for PostgreSQL, a plain dump
    manifest.json  throwaway keys, each purchase's request, and what the release answered
"""

import asyncio
import base64
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import httpx
from aiohttp import web
from eth_account import Account
from sqlalchemy import select

import app
from app.cli import main as tollbox
from app.devnet import anvil
from app.devnet.service import local_chain
from app.sandbox.program import SandboxError
from app.sandbox.sandbox import Sandbox
from app.settings import read_settings
from app.store.tables import claims, results

RELEASES = {"2000c8c": 1, "c9ea4bb": 2}
CHECKOUT = Path(app.__file__).resolve().parents[1]
RELEASE = subprocess.check_output(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], text=True)[:7]
NUMBER = RELEASES.get(RELEASE) or sys.exit(f"put a checkout of one of {[*RELEASES]} on PYTHONPATH")

if NUMBER == 1:
    from tests.rig import postgres, services, tokens
    from tests.rig.mishaps import Node
    from tests.rig.services import Shop, eventually, program, variables
    from tests.rig.tills import hanging_up, sql
else:
    from harness import postgres, services
    from harness.channels import DEPOSIT, Payer
    from harness.services import Service as Shop
    from harness.services import eventually, program, variables
    from tests.support import tokens
    from tests.support.faults import Node
    from tests.support.ledger import hanging_up, sql

SCRIPT = Path(__file__).resolve()
OUTPUT = SCRIPT.parent / f"release_{NUMBER}"
SEND = "eth_sendRawTransaction"
RUN, RECORDED_RUN = "/api/execute", "/api/sandbox/execute"
FUNDS, RUN_PRICE, KEY_PRICE, WORKSPACE_PRICE = 1_000_000, 20_000, 100_000, 50_000
# Expiry times are stored, so results and runs get the longest life: over a century.
SETTINGS = {"result_hours": 10**6, "run_days": 10**6, "workspace_days": 10**6}
SETTINGS |= {"slots": 16, "pool_mib": 0, "settle_seconds": 5}
FILES = {
    "notes.txt": "naïve ✓\n".encode(),
    "empty": b"",
    "site/index.html": b"<h1>Release 1</h1>\n",
    "deep/er/still/bytes.bin": bytes(range(256)),
}
INPUTS = {
    "stdin": {"stdin": "naïve ✓\n"},
    "files": {
        "files": [
            {"path": "z/last.txt", "content": "text"},
            {"path": "./a.bin", "content": "AP+A", "encoding": "base64"},
        ]
    },
    "timeout": {"timeoutSecs": 5},
}


def serve_with_faults():
    """`tollbox serve`, except that a program's comment can fail or delay its sandbox."""
    real = Sandbox.run

    async def run(sandbox, program, *more):
        if "# fails" in program.code:
            raise SandboxError("this sandbox was told to fail")
        await asyncio.sleep(3600 * ("# hangs" in program.code) + 2 * ("# slow" in program.code))
        return await real(sandbox, program, *more)

    Sandbox.run = run
    tollbox(["serve"])


def random_output(fault="works"):
    """Its output shows whether a result was stored or made again."""
    return program(f"echo naïve $SRANDOM$SRANDOM; echo warning >&2 # {fault}", "bash")


def decompressed(body):
    if body.startswith(b"{"):
        return body
    import zstandard  # noqa: PLC0415 - The first release lacks it.

    return zstandard.ZstdDecompressor().decompressobj().decompress(body)


def bearer(api_key):
    return {"Authorization": f"Bearer {api_key}"}


def headers_of(purchase):
    headers = dict(purchase.get("payment", {}))
    if "apiKey" in purchase:
        headers |= bearer(purchase["apiKey"])
    if "idempotencyKey" in purchase:
        headers["Idempotency-Key"] = purchase["idempotencyKey"]
    return headers


class Scenario:
    def __init__(self, shop, node, folder):
        self.shop, self.chain, self.node, self.folder = shop, shop.chain, node, folder
        self.purchases, self.wallets, self.authorizations = {}, {}, {}
        self.manifest = {"release": RELEASE, "purchases": self.purchases}

    def by_wallet(self, name, body, path=RUN, price=RUN_PRICE, seconds=120, version=2, **more):
        wallet = self.wallets[name] = self.shop.wallet(FUNDS)
        signed = wallet.authorize(price, valid_before=int(time.time()) + seconds)
        self.authorizations[name] = signed
        paying = {"walletKey": wallet.account.key.hex(), "payment": wallet.header(signed, version)}
        self.purchases[name] = {"path": path, "body": body, "payer": signed.payer} | paying | more
        return name

    async def by_credit(self, name, body, path=RUN, **more):
        agent_id, key = await self.shop.agent(name, FUNDS)
        paying = {"payer": agent_id, "apiKey": key["Authorization"].removeprefix("Bearer ")}
        self.purchases[name] = {"path": path, "body": body} | paying | more
        return name

    async def send(self, name, status=200, **changes):
        purchase = self.purchases[name] | changes
        headers = headers_of(purchase)
        reply = await self.shop.http.post(purchase["path"], json=purchase["body"], headers=headers)
        assert reply.status_code == status, (name, reply.text)
        if status == 200:
            self.purchases[name].setdefault("answer", reply.json())
        return reply.json()

    def claim(self, name):
        whose = select(claims).where(claims.c.payer == self.purchases[name]["payer"])
        return next(iter(sql(self.shop, whose.order_by(claims.c.created_at))), None)

    async def until(self, name, condition):
        await eventually(lambda: (claim := self.claim(name)) and condition(claim), 90)

    @asynccontextmanager
    async def in_flight(self, name):
        purchase = self.purchases[name]
        async with hanging_up(self.shop, purchase["body"], headers_of(purchase)):
            await self.until(name, lambda claim: claim.state == "paid")
            yield

    async def ask(self, method, path, **options):
        return (await self.shop.http.request(method, path, **options)).raise_for_status().json()

    async def command(self, *words):
        done = await self.shop.command(*words)
        assert done.returncode == 0, done.stderr

    @asynccontextmanager
    async def serving(self, **changes):
        environment = variables(**self.shop.given | changes)
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, SCRIPT, "serve"], env=environment, stderr=log
            )

        async def is_ready():
            assert process.poll() is None, (self.folder / "log").read_text()
            with suppress(httpx.TransportError):
                return (await self.shop.http.get("/ready")).is_success

        try:
            await eventually(is_ready, 120)
            yield process
        finally:
            process.kill()
            process.wait()

    async def play(self):
        async with self.serving(result_hours=1 / 3600):
            await self.send(self.by_wallet("pruned", random_output()))
            await self.until("pruned", lambda claim: claim.pruned_at)
        if NUMBER >= 2:
            refunder = Account.create()
            self.chain.mint(refunder.address, FUNDS)
            async with self.serving(metered=True, refund_key=refunder.key.hex()):
                await self.use_channels()
                await self.meter_and_withdraw()
        async with self.serving() as process:
            await self.lose_a_payment()
            await self.buy_runs()
            await self.fail_runs()
            await self.buy_keys()
            await self.buy_each_kind_of_run()
            await self.fill_the_feed()
            await self.fill_a_workspace()
            disks = ["--disks", self.folder / "disks"] if NUMBER >= 2 else []
            await self.command("backup", self.folder / "backup", *disks)
            await self.crash(process)
        await self.move_the_chain_on()
        self.note_claims()

    async def use_channels(self):
        self.manifest["channels"] = {}
        for name in ("open", "refunded"):
            payer = await Payer.of(self.shop, FUNDS)
            await payer.run(random_output(), deposit=DEPOSIT)
            await payer.run(random_output())
            if name == "refunded":
                (await payer.refund()).raise_for_status()
            known = {"id": payer.id, "walletKey": payer.account.key.hex(), "deposit": DEPOSIT}
            self.manifest["channels"][name] = known | {"charged": payer.charged}

    async def meter_and_withdraw(self):
        body = {"name": "metered", "amount": 0.5, "metered": True, "dailyLimit": 0.25}
        name = self.by_wallet("agent_metered", body, "/api/agents", 500_000)
        agent = await self.send(name)
        paying = {"payer": agent["agentId"], "apiKey": agent["apiKey"], "idempotencyKey": "order-7"}
        large = program("import os; print(os.urandom(8).hex() * 1000)")
        self.purchases["metered_large"] = {"path": RUN, "body": large} | paying
        await self.send("metered_large")

        async def withdraw():
            self.chain.ask("evm_mine")  # Credit is withdrawn only once its payment is confirmed.
            await asyncio.sleep(1)
            asked = {"json": {"amount": 0.2}, "headers": bearer(agent["apiKey"])}
            return (await self.shop.http.post("/api/agents/me/withdraw", **asked)).is_success

        await eventually(withdraw, 120)
        await eventually(lambda: sql(self.shop, select(claims).filter_by(state="refunded")), 120)
        answer = await self.ask("GET", "/api/agents/me", headers=bearer(agent["apiKey"]))
        self.manifest["metered"] = {"apiKey": agent["apiKey"], "answer": answer}

    async def lose_a_payment(self):
        await self.send(name := self.by_wallet("lost", random_output()))
        receipt = self.chain.ask("eth_getTransactionReceipt", self.claim(name).tx)
        depth = int(self.chain.ask("eth_blockNumber"), 16) - int(receipt["blockNumber"], 16) + 1
        self.chain.ask("anvil_reorg", depth, [])
        self.chain.send(tokens.cancellation(self.wallets[name], self.authorizations[name]))
        await self.until(name, lambda claim: claim.state == "lost")

    async def buy_runs(self):
        await self.send(self.by_wallet("delivered", random_output()))
        await self.send(self.by_wallet("delivered_v1", random_output(), version=1))
        await self.send(self.by_wallet("keyed", random_output(), idempotencyKey="order-1"))
        await self.send(name := self.by_wallet("alias", random_output(), idempotencyKey="order-2"))
        self.purchases[name]["payment"] = self.wallets[name].pay()
        await self.send(name)
        name = await self.by_credit("credit_keyed", random_output(), idempotencyKey="order-3")
        await self.send(name)
        await self.send(name)  # Leaves an alias.
        for name in (
            self.by_wallet("owed_stored", random_output("slow")),
            self.by_wallet("owed_stored_2", random_output("slow")),
            await self.by_credit("credit_owed_stored", random_output("slow")),
        ):
            async with self.in_flight(name):
                pass
            await self.until(name, lambda claim: claim.stored_at)

    async def fail_runs(self):
        for name in ("refund_due", "refunded"):
            self.by_wallet(name, random_output("fails"))
            for _ in range(3):
                await self.send(name, 503)
            await self.send(name, 500)
        refund = tokens.call("transfer(address,uint256)", self.wallets[name].address, RUN_PRICE)
        tx = self.chain.send(refund, sender=self.shop.terms.payee)
        await self.command("ledger", "refunded", self.claim(name).id, tx)
        await self.send(await self.by_credit("credit_void", random_output("fails")), 503)
        name = self.by_wallet("void", random_output())
        cancel = tokens.cancellation(self.wallets[name], self.authorizations[name])
        self.node.once_before(SEND, lambda: self.chain.send(cancel))
        await self.send(name, 402)

    async def buy_keys(self):
        keys = {}
        for name, body in {
            "agent": {"name": "naïve"},
            "agent_private": {"name": "quiet", "amount": 0.1, "private": True},
            "agent_keyed": {"name": "forgetful"},
        }.items():
            more = {"idempotencyKey": "order-4"} if name == "agent_keyed" else {}
            self.by_wallet(name, body, "/api/agents", KEY_PRICE, **more)
            keys[name] = (await self.send(name))["apiKey"]
        for name, agent in (("topup", "agent"), ("topup_2", "agent_private")):
            self.by_wallet(name, {"amount": 0.25}, "/api/agents/topup", 250_000, apiKey=keys[agent])
            await self.send(name)

    async def buy_each_kind_of_run(self):
        plain = program("print(1 + 2 + 3)")
        bodies = {"run": plain} | {f"run_{name}": plain | more for name, more in INPUTS.items()}
        everything = {name: value for each in INPUTS.values() for name, value in each.items()}
        bodies["run_everything"] = program("\ufeffcat\r\nls", "bash", "standard", **everything)
        for name, body in bodies.items():
            await self.send(self.by_wallet(name, body))

    async def fill_the_feed(self):
        body = {"language": "python", "code": "print('naïve \\0 output')"}
        for name, more in (("recorded_public", {}), ("recorded_private", {"private": True})):
            await self.by_credit(name, body | more, RECORDED_RUN, idempotencyKey="order-5")
            await self.send(name)
        author, other = self.purchases["recorded_public"], self.purchases["recorded_private"]

        async def write(path, purchase, **fields):
            made = await self.ask("POST", path, json=fields, headers=bearer(purchase["apiKey"]))
            return made["id"]

        run_id = author["answer"]["executionId"]
        post = await write("/api/posts", author, content="First ✓", executionId=run_id)
        await write("/api/posts", other, content="No run\nhere")
        await write("/api/engage/comment", other, eventId=post, content="Why?")
        await write("/api/engage/comment", author, eventId=post, content="So.", executionId=run_id)
        pages = [("/api/feed", None), (f"/api/posts/{post}", None)]
        for purchase in (author, other):
            logs = f"/api/sandbox/{purchase['answer']['executionId']}/logs"
            for path in (logs, f"/api/sandbox/agent/{purchase['payer']}"):
                pages += [(path, None), (path, purchase["apiKey"])]
        self.manifest["feed"] = {"post": post, "pages": []}
        for path, api_key in pages:
            reply = await self.shop.http.get(path, headers=api_key and bearer(api_key))
            seen = {"status": reply.status_code, "answer": reply.json()}
            self.manifest["feed"]["pages"].append({"path": path, "apiKey": api_key} | seen)

    async def fill_a_workspace(self):
        order = ({"tier": "basic"}, "/api/workspaces", WORKSPACE_PRICE)
        bought = await self.send(self.by_wallet("workspace", *order))
        url = bought["url"].removeprefix(self.shop.settings.url)
        for path, content in FILES.items():
            await self.ask("PUT", f"{url}/fs/{path}", content=content)
        command = "echo 'echo ran' >run.sh; chmod +x run.sh; ln -s notes.txt link"
        assert (await self.ask("POST", f"{url}/exec", json={"command": command}))["exitCode"] == 0
        if NUMBER >= 2:
            await self.ask("POST", f"{url}/exec", json={"session": "main", "command": "x = 6"})
        bridge = {"path": "/app", "target": "http://127.0.0.1:8000/site"}
        [listed] = (await self.ask("POST", f"{url}/bridges", json=bridge))["bridges"]
        await self.ask("POST", f"{url}/restart")
        self.manifest["workspace"] = {
            "url": url,
            "files": {path: base64.b64encode(content).decode() for path, content in FILES.items()},
            "bridge": bridge,
            "preview": listed["previewUrl"].removeprefix(self.shop.settings.url),
        }
        unused = await self.send(self.by_wallet("workspace_keyed", *order, idempotencyKey="6"))
        extend = f"/api/workspaces/{unused['workspaceId']}/extend"
        await self.send(self.by_wallet("workspace_time", {}, extend, WORKSPACE_PRICE))

    async def crash(self, process):
        async with AsyncExitStack() as calls:
            for name in (
                self.by_wallet("owed_unstored", random_output("hangs")),
                self.by_wallet("owed_unstored_2", random_output("hangs")),
                await self.by_credit("credit_held", random_output("hangs")),
            ):
                await calls.enter_async_context(self.in_flight(name))
            for name, seconds in (("refused_landed", 120), ("refused_expired", 30)):
                self.by_wallet(name, random_output(), seconds=seconds)
                address = self.wallets[name].address
                self.node.once_before(SEND, lambda a=address: tokens.drain(self.chain, a))
                await self.send(name, 402)
            for method in ("eth_getTransactionReceipt", "eth_getLogs"):
                self.node.fail(method)
            await self.send(self.by_wallet("pending_landed", random_output()), 503)
            self.node.fail(SEND)
            await self.send(self.by_wallet("pending_expired", random_output(), seconds=15), 503)
            process.kill()
            process.wait()

    async def move_the_chain_on(self):
        """Each open authorization lands or expires, so that its fate does not hang on the date."""
        for name in ("refused_landed", "refused_expired"):
            self.chain.mint(self.wallets[name].address, FUNDS)
        self.chain.send(self.authorizations["refused_landed"].calldata())
        last = max(v.valid_before for k, v in self.authorizations.items() if "expired" in k)
        await asyncio.sleep(last + 2 - time.time())
        self.chain.ask("evm_mine")

    def note_claims(self):
        # Reading SQLite would fold in the log that the killed server left.
        shutil.copytree(
            self.folder / "data", self.folder / "read", ignore=lambda *_: ["workspaces"]
        )
        self.shop = Shop(self.chain, self.shop.given | {"data_dir": self.folder / "read"})
        for name, purchase in self.purchases.items():
            claim = self.claim(name)
            purchase |= {"claim": claim.id, "state": claim.state, "product": claim.product}
            purchase |= {"price": claim.amount, "fingerprint": claim.fingerprint}
            for [body] in sql(self.shop, select(results.c.body).where(results.c.id == claim.id)):
                purchase.setdefault("answer", json.loads(decompressed(body)))
            if name.startswith(("pending", "refused")):
                assert name.startswith(claim.state), (name, claim.state)


async def play(folder, database_url):
    data = folder / "data"
    with local_chain(read_settings(data_dir=data), print) as (local, chain):
        async with aiohttp.ClientSession() as session:
            node = Node(chain, session)
            runner = web.ServerRunner(web.Server(node.handle), shutdown_timeout=1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", node.port).start()
            given = SETTINGS | {"data_dir": data, "database_url": database_url}
            given |= {"pay_to": local.pay_to, "relayer_key": local.relayer_key}
            shop = Shop(chain, given | {"port": anvil.free_port(), "rpc_url": node.url})
            scenario = Scenario(shop, node, folder)
            async with shop.http:
                await scenario.play()
            await runner.cleanup()
    return scenario.manifest


def reports(data, database_url):
    def printed(*words):
        environment = variables(data_dir=data, database_url=database_url)
        command = [*services.TOLLBOX, *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert not done.stderr, done.stderr
        return done.stdout.splitlines()

    commands = (["ledger"], ["ledger", "audit"], ["ledger", "export"], ["agents"])
    return {" ".join(words): printed(*words) for words in commands}


def make(name, server):
    database_url = server and server.new_database()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        manifest = asyncio.run(play(folder, database_url))
        members = ["data", "backup", *(["disks"] if NUMBER >= 2 else [])]
        if server:
            command = ["pg_dump", "--no-owner", "--inserts", database_url]
            dump = subprocess.check_output(command, text=True)
            # Without psql's own commands, any client can load it.
            (folder / "dump.sql").write_text(re.sub(r"(?m)^\\(un)?restrict .*\n", "", dump))
            members.append("dump.sql")
        (folder / "data/chain/port").write_text("")
        for file in (*folder.glob("*/workspaces/*"), *folder.glob("data/ledger.reserve")):
            subprocess.run(["fallocate", "--dig-holes", file], check=True)
        (OUTPUT / name).mkdir(parents=True, exist_ok=True)
        command = ["tar", "--create", "--sparse", "--numeric-owner", "--exclude=data/chain/log"]
        archive = subprocess.check_output([*command, *members], cwd=folder)
        (OUTPUT / name / "data.tar.xz").write_bytes(lzma.compress(archive, preset=9))

        manifest["reports"] = reports(folder / "data", database_url)
        if server:
            database_url = server.new_database()
            restore = ["pg_restore", "--no-owner", "--dbname", database_url, folder / "backup"]
            subprocess.run(restore, check=True)
        else:
            for file in (folder / "data").glob("tollbox.db*"):
                file.unlink()
            shutil.copy(folder / "backup", folder / "data/tollbox.db")
        manifest["backupReports"] = reports(folder / "data", database_url)
    text = json.dumps(manifest, indent=1, ensure_ascii=False)
    (OUTPUT / name / "manifest.json").write_text(f"{text}\n", "utf-8")


def main():
    difference = ["git", "-C", CHECKOUT, "diff", "--quiet", RELEASE, "--", "app", "schemas"]
    if subprocess.run(difference, check=False).returncode:
        sys.exit(f"{CHECKOUT} has changes that the release lacks")
    os.chdir(CHECKOUT)  # `python -m app.cli` looks here first.
    os.environ["PYTHONPATH"] = str(CHECKOUT)
    with postgres.running() as server, ThreadPoolExecutor() as threads:
        list(threads.map(make, ("sqlite", "postgres"), (None, server)))


if __name__ == "__main__":
    serve_with_faults() if sys.argv[1:] == ["serve"] else main()
