"""One chaos run, from an empty chain to its report."""

import asyncio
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
from bench.chaos.faults import FaultPicker
from bench.chaos.servers import Killer, Server
from bench.chaos.upstream import SETTLE_SECONDS, Facilitator, Node
from tests.support import postgres
from tests.support.services import TOLLBOX, on_chain, variables
from tests.support.wallets import PRICE

BUYERS = 24
CREDIT_BUYERS = 6
CALLS_PER_KILL = 200
FEWEST_KILLS = 2
# Time for the servers to see late transfers, and for a relayer to send again what was stuck.
_REST_SECONDS = 9


def say(text):
    print(text, file=sys.stderr, flush=True)


class Run:
    def __init__(self, options, folder):
        self._options, self._folder = options, folder
        self._payee = Account.create().address
        self._finished = 0

    async def report(self):
        async with AsyncExitStack() as stack:
            binary = anvil.install(read_settings().runtime_dir, say)
            chain = stack.enter_context(
                anvil.running(binary, self._folder / "chain", lasting=False)
            )
            node, facilitator = (
                Node(chain, self._faults("rpc")),
                Facilitator(chain, self._faults("pay")),
            )
            servers = await self._start_servers(stack, chain, node, facilitator)
            balancer = Balancer([server.given["port"] for server in servers], self._faults("front"))
            buyers = self._buyers(
                stack, chain, await stack.enter_async_context(balancer.listening())
            )
            killer = Killer(servers, self._random("kills"))
            await self._trade(buyers, killer)

            balancer.faults.calm = node.faults.calm = facilitator.faults.calm = True
            await node.land_the_rest()
            await facilitator.land_the_rest()
            await asyncio.sleep(_REST_SECONDS)
            await asyncio.gather(*(buyer.review() for buyer in buyers))
            audit = await asyncio.to_thread(_audit, servers[0].given | {"rpc_url": chain.url})

            purchases = [purchase for buyer in buyers for purchase in buyer.purchases]
            paid = verdict.transfers(chain, self._payee)
            return _findings(purchases, paid, balancer.written) | {
                "audit": {"agrees": audit.returncode == 0, "says": audit.stdout + audit.stderr},
                "transfers": _by_settler(chain, paid, facilitator.address),
                "kills": killer.kills,
                "dropped connections": dict(balancer.faults.happened),
                "facilitator faults": dict(facilitator.faults.happened),
                "RPC faults": dict(node.faults.happened),
            }

    def _random(self, purpose):
        return random.Random(f"{self._options.seed}/{purpose}")

    def _faults(self, purpose):
        return FaultPicker(f"{self._options.seed}/{purpose}")

    async def _start_servers(self, stack, chain, node, facilitator):
        shared = {"pay_to": self._payee, "settle_seconds": SETTLE_SECONDS, "pool_mib": 64}
        shared["rpc_url"] = await stack.enter_async_context(node.listening())
        url = await stack.enter_async_context(facilitator.listening())
        settlers = [{}, {"facilitator_url": url, "relayer_key": None}]
        if self._options.database == "postgres":
            shared["database_url"] = stack.enter_context(postgres.running()).new_database()
        command = [sys.executable, "-m", "bench.chaos.broken"] if self._options.broken else TOLLBOX
        servers = []
        for number in range(2 if "database_url" in shared else 1):
            given = on_chain(chain, self._folder / f"server{number}", **shared)
            order = settlers[number:] + settlers[:number]
            servers.append(Server(command, given, order, self._folder / f"server{number}.log"))
            stack.push_async_callback(servers[-1].stop)
        await asyncio.gather(*(server.start() for server in servers))
        return servers

    def _buyers(self, stack, chain, url):
        keyed, buyers = self._options.clients == "keyed", []
        for number in range(BUYERS):
            own = self._random(f"buyer{number}")
            on_credit = keyed and number < CREDIT_BUYERS
            buyers.append(CreditBuyer(url, own) if on_credit else Buyer(url, own, keyed=keyed))
            stack.push_async_callback(buyers[-1].close)
            # An empty wallet would hide a double charge.
            chain.mint(buyers[-1].account.address, 100 * PRICE * self._options.calls)
        return buyers

    async def _trade(self, buyers, killer):
        calls, programs = self._options.calls, self._random("programs")
        wanted = (run_of(number, programs) for number in range(calls))

        async def service(buyer):
            for purchase in wanted:
                await buyer.buy(purchase)
                self._finished += 1
                if self._finished % 250 == 0:
                    say(f"{self._finished} of {calls} calls, {killer.kills} kills")

        kills = max(FEWEST_KILLS, calls // CALLS_PER_KILL)
        async with asyncio.TaskGroup() as group:
            group.create_task(killer.run(calls, kills, lambda: self._finished))
            for buyer in buyers:
                group.create_task(service(buyer))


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
    return report["audit"]["agrees"] and sum(report["breaches"].values()) == excused
