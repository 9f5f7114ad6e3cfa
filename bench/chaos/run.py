"""One chaos run, from an empty chain to its report."""

import asyncio
import itertools
import random
import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack

from eth_account import Account

from app.devnet import anvil
from app.settings import read_settings
from bench.chaos import verdict
from bench.chaos.balancer import Balancer
from bench.chaos.buyers import Buyer, CreditBuyer, run_of
from bench.chaos.channel_buyer import ChannelBuyer
from bench.chaos.database import CUTS, DatabaseProxy
from bench.chaos.disk import Disk
from bench.chaos.faults import FaultPicker, Progress
from bench.chaos.restores import back_up_and_restore
from bench.chaos.servers import Server
from bench.chaos.stranger import Stranger
from bench.chaos.upstream import SETTLE_ODDS, SETTLE_SECONDS, Facilitator, Node
from harness import postgres
from harness.services import TOLLBOX, on_chain, variables
from harness.wallets import PRICE

BUYERS = 24
CREDIT_BUYERS = 6
CHANNEL_BUYERS = 4
CALLS_PER_KILL = 200
CALLS_PER_FULL_DISK = 500
CALLS_PER_DATABASE_CUT = 25
CALLS_PER_RATE_LIMIT = 1250
CALLS_PER_RESTORE = 750
REQUESTS_PER_SECOND = 25
# How a disk is full: whether what the server frees is taken too, and whether it is restarted.
FULL_DISKS = {
    "kept full, across a restart": (True, True),
    "filled": (False, False),
    "kept full": (True, False),
    "filled, across a restart": (False, True),
}
# Time for the servers to see late transfers, and for a relayer to send again what was stuck.
_REST_SECONDS = 9
_COLLECT_SECONDS = 60


def say(text):
    print(text, file=sys.stderr, flush=True)


class Run:
    def __init__(self, options, folder):
        self._options, self._folder = options, folder
        self._payee = Account.create().address
        self._progress = Progress(options.calls)
        self._servers, self._disks = [], []
        self._kills, self._full_disks, self._cuts = 0, Counter(), self._faults("database")
        self._restarting = asyncio.Lock()
        self._restores, self._postgres, self._database = 0, None, None

    async def report(self):
        async with AsyncExitStack() as stack:
            binary = anvil.install(read_settings().runtime_dir, say)
            chain = stack.enter_context(
                anvil.running(binary, self._folder / "chain", lasting=False)
            )
            node, facilitator = (
                Node(chain, self._faults("rpc")),
                Facilitator(chain, self._faults("pay"), self._faults("escrow")),
            )
            # Each fault once at the start, so that a short run has them all.
            plan = [*SETTLE_ODDS, *[None] * len(SETTLE_ODDS)]
            facilitator.faults.planned += facilitator.faults.random.sample(plan, len(plan))
            await self._start_servers(stack, chain, node, facilitator)
            servers = self._servers
            balancer = Balancer([server.given["port"] for server in servers], self._faults("front"))
            url = await stack.enter_async_context(balancer.listening())
            buyers, stranger = (
                self._buyers(stack, chain, url),
                Stranger(url, chain, self._payee, self._random("stranger")),
            )
            stack.push_async_callback(stranger.close)
            for buyer in buyers:
                buyer.stranger = stranger
            await self._trade(buyers, node, stranger)

            balancer.faults.calm = node.faults.calm = facilitator.faults.calm = True
            facilitator.escrow_faults.calm = True
            self._cuts.planned.clear()
            await node.land_the_rest()
            await facilitator.land_the_rest()
            await asyncio.sleep(_REST_SECONDS)
            await asyncio.gather(*(buyer.review() for buyer in buyers))
            by_channel = await self._collected(chain, buyers)
            audit = await asyncio.to_thread(_audit, servers[0].given)

            purchases = [purchase for buyer in buyers for purchase in buyer.purchases]
            paid = verdict.transfers(chain, self._payee)
            ours = {nonce: paid[nonce] for nonce in paid.keys() - stranger.submitted_first}
            return _findings(purchases, paid, balancer.written) | {
                "audit": {"agrees": audit.returncode == 0, "says": audit.stdout + audit.stderr},
                "paid by channel": by_channel,
                "transfers": _by_settler(chain, ours, facilitator.address),
                "answers to copied payments": dict(stranger.answers),
                "submitted first by a stranger": len(stranger.submitted_first),
                "restores": self._restores,
                "kills": self._kills,
                "failed starts": dict(sum((each.failed_starts for each in servers), Counter())),
                "full disks": dict(self._full_disks),
                "database cuts": dict(self._cuts.happened),
                "dropped connections": dict(balancer.faults.happened),
                "facilitator faults": dict(facilitator.faults.happened),
                "escrow call faults": dict(facilitator.escrow_faults.happened),
                "RPC faults": dict(node.faults.happened),
            }

    async def _collected(self, chain, buyers):
        """What channels' results said, and what the payee has once the servers have claimed it."""
        charged = sum(buyer.charged for buyer in buyers if isinstance(buyer, ChannelBuyer))
        for _ in range(_COLLECT_SECONDS):
            if (received := verdict.from_escrow(chain, self._payee)) == charged:
                break
            await asyncio.sleep(1)
        return {"charged": charged, "received": received}

    def _random(self, purpose):
        return random.Random(f"{self._options.seed}/{purpose}")

    def _faults(self, purpose):
        return FaultPicker(f"{self._options.seed}/{purpose}")

    async def _start_servers(self, stack, chain, node, facilitator):
        shared = {"pay_to": self._payee, "settle_seconds": SETTLE_SECONDS, "pool_mib": 64}
        shared |= {"metered": True, "claim_minutes": 0.1}
        shared["rpc_url"] = await stack.enter_async_context(node.listening())
        url = await stack.enter_async_context(facilitator.listening())
        settlers = [{}, {"facilitator_url": url, "relayer_key": None}]
        database = None
        if self._options.database == "postgres":
            self._postgres = stack.enter_context(postgres.running())
            database = self._database = self._postgres.new_database()
        command = [sys.executable, "-m", "bench.chaos.broken"] if self._options.broken else TOLLBOX
        for number in range(2 if database else 1):
            folder = self._folder / f"server{number}"
            self._disks.append(stack.enter_context(Disk(folder).mounted()))
            given = on_chain(chain, folder, **shared)
            if database:
                proxy = DatabaseProxy(database, self._cuts)
                given["database_url"] = await stack.enter_async_context(proxy.listening())
            order = settlers[number:] + settlers[:number]
            self._servers.append(Server(command, given, order, folder.with_suffix(".log")))
            stack.push_async_callback(self._servers[-1].stop)
        await asyncio.gather(*(server.start() for server in self._servers))

    def _buyers(self, stack, chain, url):
        keyed, buyers = self._options.clients == "keyed", []
        for number in range(BUYERS):
            own = self._random(f"buyer{number}")
            if keyed and number < CREDIT_BUYERS:
                buyers.append(CreditBuyer(url, own))
            elif keyed and number < CREDIT_BUYERS + CHANNEL_BUYERS:
                buyers.append(ChannelBuyer(url, own, chain))
            else:
                buyers.append(Buyer(url, own, keyed=keyed))
            stack.push_async_callback(buyers[-1].close)
            # An empty wallet would hide a double charge.
            chain.mint(buyers[-1].account.address, 100 * PRICE * self._options.calls)
        return buyers

    async def _trade(self, buyers, node, stranger):
        progress, programs = self._progress, self._random("programs")
        wanted = (run_of(number, programs) for number in range(progress.calls))

        async def service(buyer):
            for purchase in wanted:
                await buyer.buy(purchase)
                progress.finished += 1
                if progress.finished % 250 == 0:
                    say(f"{progress.finished} of {progress.calls} calls, {self._kills} kills")

        faults = [self._kill_servers(), self._fill_disks(), self._limit_rate(node)]
        faults += [self._restore(), self._copy_payments(stranger, buyers)]
        faults += [self._cut_database()] if self._options.database == "postgres" else []
        async with asyncio.TaskGroup() as group:
            for work in (*faults, *map(service, buyers)):
                group.create_task(work)

    async def _kill_servers(self):
        random = self._random("kills")
        async for _ in self._progress.moments(random, CALLS_PER_KILL, fewest=2):
            async with self._restarting:
                server = random.choice(self._servers)
                await server.crash()
                self._kills += 1
                await server.start()

    async def _restore(self):
        async for _ in self._progress.moments(
            self._random("restores"), CALLS_PER_RESTORE, fewest=1
        ):
            async with self._restarting:
                old, self._database = (
                    self._database,
                    self._postgres and self._postgres.new_database(),
                )
                await back_up_and_restore(self._servers, old, self._database)
                self._restores += 1

    async def _copy_payments(self, stranger, buyers):
        while self._progress.finished < self._progress.calls:
            await asyncio.sleep(1)
            await stranger.copy_payments([each for buyer in buyers for each in buyer.purchases])

    async def _fill_disks(self):
        random, kinds = self._random("disks"), itertools.cycle(FULL_DISKS.items())
        async for _ in self._progress.moments(random, CALLS_PER_FULL_DISK, fewest=2):
            kind, (refill, restart) = next(kinds)
            number, seconds = random.randrange(len(self._servers)), random.uniform(2, 4)
            server = self._servers[number]
            async with self._restarting:
                async with self._disks[number].full(refill=refill):
                    self._full_disks[kind] += 1
                    await asyncio.sleep(seconds)
                    if restart:
                        await server.crash()
                        self._kills += 1
                        if await server.try_start():
                            await asyncio.sleep(1)
                await server.start()

    async def _cut_database(self):
        random, cuts = self._cuts.random, itertools.cycle(CUTS)
        async for _ in self._progress.moments(random, CALLS_PER_DATABASE_CUT, fewest=len(CUTS)):
            self._cuts.planned.append(next(cuts))

    async def _limit_rate(self, node):
        """Each limit lasts for some seconds from the first request that it refuses."""
        random, happened = self._random("rate limits"), node.faults.happened
        async for _ in self._progress.moments(random, CALLS_PER_RATE_LIMIT, fewest=1):
            node.per_second, before = REQUESTS_PER_SECOND, happened["rate limit"]
            await self._progress.until(lambda before=before: happened["rate limit"] > before)
            await asyncio.sleep(random.uniform(3, 6))
            node.per_second = None


def _audit(given):
    command = [*TOLLBOX, "ledger", "audit"]
    return subprocess.run(
        command, env=variables(**given), capture_output=True, text=True, check=False
    )


def _by_settler(chain, paid, facilitator):
    senders = (chain.ask("eth_getTransactionByHash", tx)["from"] for tx in paid.values())
    return dict(Counter("facilitator" if s == facilitator.lower() else "relayer" for s in senders))


def _findings(purchases, paid, written):
    breached = [
        f"{', '.join(found)}: {purchase}"
        for purchase in purchases
        if (found := verdict.breaches(purchase, paid))
    ]
    return {
        "breaches": verdict.judge(purchases, paid),
        "double charges after a written answer": verdict.after_written_answers(
            purchases, paid, written
        ),
        "examples": breached[:5],
        "purchases": dict(Counter(purchase.kind for purchase in purchases)),
        "authorizations signed": sum(len(purchase.nonces) for purchase in purchases),
        "failed attempts": dict(sum((purchase.attempts for purchase in purchases), Counter())),
    }


def holds(report, clients):
    """Without a key, no server can tell the retry of a written answer from a new purchase."""
    excused = report["double charges after a written answer"] if clients == "stock" else 0
    by_channel = report["paid by channel"]
    adds_up = report["audit"]["agrees"] and by_channel["charged"] == by_channel["received"]
    has_leaked = any(each.startswith("200") for each in report["answers to copied payments"])
    return adds_up and not has_leaked and sum(report["breaches"].values()) == excused
