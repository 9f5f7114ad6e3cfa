"""Random retries, copies, crashes, late money and refusals, against the real ledger.

The purchase, the ledger, its database, credit, vouchers and the reconciler are the real ones. The
chain and the work are scripted, so that each stops where a rule can choose how it goes on.
"""

import asyncio
import itertools
import json
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace
from sqlalchemy import delete, select, update

from app.chain.channel_states import State
from app.chain.settlement import Paid, Refused, Unknown
from app.payments import purchase
from app.payments.channel import channel_rows
from app.payments.channel.channel_rows import Channel
from app.payments.channel.voucher_payment import ChannelFunds, ChannelPayment
from app.payments.claim import RECEIVED, UNSETTLED
from app.payments.credit import accounts
from app.payments.credit.credit_payment import CreditFunds, CreditPayment
from app.payments.decision import Buy, decide
from app.payments.exact.reconciler import Reconciler
from app.payments.ledger import claims as ledger_module
from app.payments.ledger.claims import Ledger
from app.payments.order import DatabaseOrder, Fulfilled, Unfulfillable
from app.payments.payment import Funds, Payment
from app.payments.purchases import Purchases
from app.payments.unfinished import return_abandoned
from app.store.db import Database
from app.store.replicas import Replica
from app.store.results import ResultBudget, Results
from app.store.tables import claims, metadata
from tollbox.contract.errors import ApiError
from tollbox.contract.x402.channel import ChannelPayload
from tollbox.contract.x402.escrow import Config, Voucher
from tollbox.contract.x402.offer import Offer

PRICE, CREDIT, DEPOSIT, METERED = 10, 60, 25, 3
CHANNEL = Channel(id="channel", config=Config("wallet", "wallet", *"cde", 900, "salt"))
ANY = st.integers(0, 100)


class InlineDatabase(Database):
    """Runs each transaction on the loop, between two turns, so that a run can be repeated."""

    writes = 0

    async def read(self, query):
        return await self._between_turns(query, False)

    async def write(self, change, *, durable=True):
        self.writes += 1
        return await self._between_turns(change, True)

    async def _between_turns(self, work, writes):
        await asyncio.sleep(0)
        done = self.transact(work, writes, durable=False)
        await asyncio.sleep(0)
        return done


class World(Funds):
    """The chain, and the settlements and runs that wait to be told how they end."""

    def __init__(self):
        self.submitted, self.moved, self.expired = set(), set(), set()
        self.waiting, self.applied = [], []
        self.is_calm = False
        self.numbers = itertools.count()

    async def ask(self, kind):
        if self.is_calm:
            return "well"
        self.waiting.append((kind, told := asyncio.get_running_loop().create_future()))
        return await told

    async def verdict(self, claim):
        if claim.nonce in self.moved:
            return Paid(f"tx{claim.nonce}")
        return Refused("expired", final=True) if claim.nonce in self.expired else Unknown()

    still_paid = verdict

    async def resettle(self, claim):
        if not isinstance(known := await self.verdict(claim), Unknown):
            return known
        self.submitted.add(claim.nonce)
        how = await self.ask("settlement")
        if how == "well" and claim.nonce not in self.expired:
            self.moved.add(claim.nonce)
        return {"badly": Refused("no"), "never": Unknown()}.get(how) or await self.verdict(claim)


class WalletPayment(Payment):
    network, asset, payer = "chain", "usdc", "wallet"

    def __init__(self, world, nonce):
        self.nonce, self.settle = nonce, world.resettle

    def reserve(self, ceiling, attempt):
        return nullcontext()

    def commit(self, connection, draft):
        return replace(draft, check_at=0)


def voucher_payment(database, most):
    """Its signature is taken for good, and its channel is as the ledger has it."""

    async def load(sent, _source):
        return await database.read(lambda db: channel_rows.find(db, sent.channel_id))

    escrow = SimpleNamespace(database=database)
    scheme = SimpleNamespace(authenticate=lambda _: None, load=load, escrow=escrow)
    sent = ChannelPayload("chain", CHANNEL.config, CHANNEL.id, Voucher(most, b"signed"))
    return ChannelPayment(scheme, sent, Offer("", "", PRICE))


class ScriptedOrder(DatabaseOrder):
    """Request 0 is like a run, and request 1 like a top-up, which changes the database."""

    product = "test"

    def __init__(self, world, request):
        super().__init__(PRICE, request)
        self._world, self._request = world, request

    async def work(self, claim):
        how = await self._world.ask("work")
        if how == "badly":
            raise RuntimeError
        if how == "never":
            return Unfulfillable("It is gone.")
        body = json.dumps({"request": self._request, "run": next(self._world.numbers)}).encode()
        apply = (lambda _: self._world.applied.append(claim.id)) if self._request else None
        return Fulfilled(body, METERED if claim.metered else PRICE, apply)


@dataclass
class Call:
    request: int
    key: str | None
    nonce: str | None
    """None for a call from credit or by voucher."""
    voucher: int | None = None
    attempt: object = None
    task: asyncio.Task = None


class Buyer(RuleBasedStateMachine):
    def __init__(self, database, folder, loop):
        super().__init__()
        self.database, self.folder, self.loop = database, folder, loop
        self.world, self.calls, self.bodies = World(), [], {}
        self.crash()  # Of whatever the run before this one left going.
        database.transact(self._reset)

    @rule(request=st.integers(0, 1), key=st.sampled_from([None, "a", "b"]), credit=st.booleans())
    def send_a_new_payment(self, request, key, credit):
        self._send(Call(request, key, None if credit else str(next(self.world.numbers))))

    @rule(
        request=st.integers(0, 1),
        key=st.sampled_from([None, "a", "b"]),
        behind=st.sampled_from([0, 0, METERED]),
    )
    def send_a_voucher(self, request, key, behind):
        self._send(Call(request, key, None, self._channel().charged + PRICE - behind))

    @precondition(lambda self: self.calls)
    @rule(which=ANY, signs_afresh=st.booleans(), copies=st.integers(1, 2))
    def retry(self, which, signs_afresh, copies):
        earlier = self.calls[which % len(self.calls)]
        nonces = [earlier.nonce] * copies
        if signs_afresh and earlier.nonce:
            nonces = [str(next(self.world.numbers)) for _ in nonces]
        voucher = earlier.voucher
        if signs_afresh and voucher:
            voucher = self._channel().charged + PRICE
        self._send(*(Call(earlier.request, earlier.key, nonce, voucher) for nonce in nonces))

    @precondition(lambda self: self.world.waiting)
    @rule(which=ANY, how=st.sampled_from(["well", "well", "badly", "never"]))
    def end_a_settlement_or_a_run(self, which, how):
        self.world.waiting[which % len(self.world.waiting)][1].set_result(how)
        self._run()

    @precondition(lambda self: self._open_calls())
    @rule(which=ANY, reads_the_answer=st.booleans())
    def close_a_connection(self, which, reads_the_answer):
        call = self._open_calls()[which % len(self._open_calls())]
        delivered = reads_the_answer and call.task.done()
        self._run(lambda: self.purchases.end(call.attempt, delivered=delivered))

    @precondition(lambda self: self._undecided())
    @rule(which=ANY, lands=st.booleans())
    def money_lands_late_or_expires(self, which, lands):
        nonce = self._undecided()[which % len(self._undecided())]
        (self.world.moved if lands else self.world.expired).add(nonce)

    @rule()
    def reconcile(self):
        watched = update(claims).where(claims.c.check_at.is_not(None))
        self.database.transact(lambda db: db.execute(watched.values(check_at=0, created_at=0)))
        self.loop.run_until_complete(Reconciler(self.world, self.ledger).reconcile())
        self.loop.run_until_complete(return_abandoned(self.ledger))
        self._run()

    @precondition(lambda self: self._open_calls())
    @rule()
    def crash(self):
        for task in asyncio.all_tasks(self.loop):
            task.cancel()
        self._run()
        for call in self.calls:
            call.attempt.ending = call.attempt.ending or "undelivered"
        self._start_server()

    @invariant()
    def no_output_leaves_before_the_money(self):
        for call in self.calls:
            if call.attempt.paid.done() and (claim := call.attempt.paid.result()).tx:
                assert claim.nonce in self.world.moved
        for _, sale in self._sales():
            assert self._claims()[sale.claim.id].state == "paid"
        for claim in self._claims().values():
            assert (
                claim.state not in RECEIVED
                or claim.network in ("credit", "channel")
                or claim.nonce in self.world.moved
            )

    @invariant()
    def one_payment_has_one_result(self):
        for call, sale in self._sales():
            assert json.loads(sale.body)["request"] == call.request
            assert self.bodies.setdefault(sale.claim.id, sale.body) == sale.body
        assert len(set(self.world.applied)) == len(self.world.applied)
        assert {self._claims()[each].state for each in self.world.applied} <= {"paid"}

    @invariant()
    def a_key_is_charged_once(self):
        rows = [each for each in self._claims().values() if each.idempotency and each.amount]
        can_pay = self.world.submitted - self.world.expired
        charges = [
            (each.payer, each.idempotency)
            for each in rows
            if each.nonce in can_pay or (each.network != "chain" and each.state == "paid")
        ]
        assert len(set(charges)) == len(charges)

    @invariant()
    def all_money_is_accounted_for(self):
        rows = self._claims().values()
        spent = sum(e.amount for e in rows if (e.network, e.state) == ("credit", "paid"))
        assert self._balance() == CREDIT - spent >= 0
        may_be_paid = {each.nonce for each in rows if each.state in (*RECEIVED, *UNSETTLED)}
        assert self.world.submitted - self.world.expired <= may_be_paid

    @invariant()
    def a_channel_is_charged_for_its_results_and_holds_a_voucher_for_that(self):
        channel = self._channel()
        paid = [e for e in self._claims().values() if (e.network, e.state) == ("channel", "paid")]
        assert channel.charged == METERED * sum(bool(each.stored_at) for each in paid)
        assert channel.claimable == channel.charged
        assert not channel.voucher or channel.voucher.most <= DEPOSIT
        running = [each.id for each in paid if not each.stored_at]
        assert running == ([channel.open_claim] if channel.open_claim else [])
        for _, sale in self._sales():
            assert self._claims()[sale.claim.id].stored_at

    @invariant()
    def a_voucher_without_a_key_never_gets_a_409_for_being_used(self):
        for call in self.calls:
            if call.voucher and not call.key and call.task.done() and not call.task.cancelled():
                error = call.task.exception()
                assert not error or error.status != 409 or error.code == "unfulfillable"

    def teardown(self):
        """Paid means served: each payment that moved money now gets its result, or its refund."""
        self.crash()
        self.world.is_calm, submitted = True, set(self.world.submitted)
        moved = [each for each in self._claims().values() if each.nonce in self.world.moved]
        self.reconcile()
        for claim in moved:
            if not (now := self._claims()[claim.id]).delivered_at and now.state == "paid":
                asked = next(c for c in self.calls if c.nonce == claim.nonce)
                again = Call(asked.request, asked.key, str(next(self.world.numbers)))
                self._send(again)
                self._run(lambda again=again: self.purchases.end(again.attempt, delivered=True))
                assert again.task.result().claim.stored_at
        self.reconcile()
        assert {self._claims()[each.id].state for each in moved} <= {"paid", "refund_due"}
        assert self.world.submitted == submitted
        self.reconcile()
        assert self._channel().open_claim is None

    def _send(self, *calls):
        owed = self._owed(calls[0])

        def start():
            for call in calls:
                payment = WalletPayment(self.world, call.nonce)
                if call.voucher:
                    payment = voucher_payment(self.database, call.voucher)
                elif call.nonce is None:
                    payment = CreditPayment(self.database, "account", self._balance())
                call.attempt = self.purchases.attempt("", call.key)
                order = ScriptedOrder(self.world, call.request)
                call.task = self.purchases.start(order, payment, call.attempt)

        before = set(self._claims())
        self.calls += calls
        self._run(start)
        if owed and len(calls) == 1:
            made = [each for name, each in self._claims().items() if name not in before]
            assert [each for each in made if each.amount] == [], "a retry was charged"

    def _owed(self, call):
        """Whether a keyless call finds a paid claim for its request that nobody waits for."""
        fingerprint = ScriptedOrder(self.world, call.request).fingerprint
        awaited = {each.attempt.claim_id for each in self._open_calls()}
        return call.key is None and any(
            (each.fingerprint, each.state, each.delivered_at) == (fingerprint, "paid", None)
            and each.payer == ("wallet" if call.voucher or call.nonce else "account")
            and each.id not in awaited
            for each in self._claims().values()
        )

    def _run(self, act=lambda: None):
        """Until everything has ended, or waits for a rule."""

        async def run():
            act()
            before = None
            while before != (before := (self.database.writes, len(asyncio.all_tasks()))):
                for _ in range(40):
                    await asyncio.sleep(0)

        self.loop.run_until_complete(run())
        self.world.waiting = [each for each in self.world.waiting if not each[1].done()]
        for call in self.calls:
            if call.task.done() and not call.task.cancelled():
                assert isinstance(call.task.exception(), ApiError | None), call.task.exception()

    def _start_server(self):
        funds = {"chain": self.world, "credit": CreditFunds(), "channel": ChannelFunds()}
        results = Results(self.database, 3600, ResultBudget())
        self.ledger = Ledger(self.database, Replica(self.database, self.folder), results, funds)
        self.purchases = Purchases(self.ledger, 30)

    def _sales(self):
        ended = (call for call in self.calls if call.task.done() and not call.task.cancelled())
        return [(call, call.task.result()) for call in ended if not call.task.exception()]

    def _open_calls(self):
        return [call for call in self.calls if call.attempt.ending is None]

    def _undecided(self):
        return sorted(self.world.submitted - self.world.moved - self.world.expired)

    def _claims(self):
        found = self.database.transact(lambda db: db.execute(select(claims)).all(), False)
        return {claim.id: claim for claim in found}

    def _channel(self):
        return self.database.transact(lambda db: channel_rows.find(db, CHANNEL.id), False)

    def _balance(self):
        return self.database.transact(lambda db: accounts.balance_of(db, "account"), False)

    @staticmethod
    def _reset(connection):
        for table in metadata.sorted_tables:
            connection.execute(delete(table))
        accounts.open_account(connection, "account")
        accounts.grant(connection, "account", CREDIT, None)
        channel_rows.note_state(connection, CHANNEL, State(DEPOSIT, 0, 0, 0, 0, 1))


@pytest.fixture
def run_machine(monkeypatch):
    async def some_turns(_seconds):
        for _ in range(20):
            await asyncio.sleep(0)

    async def on_the_loop(function, *arguments):
        return function(*arguments)

    # A thread would end at a different turn in each run.
    monkeypatch.setattr(asyncio, "to_thread", on_the_loop)
    # An attempt that has joined another then looks again after some turns, not by the clock.
    monkeypatch.setattr(
        purchase, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": some_turns})
    )
    monkeypatch.setattr(purchase, "_JOIN_UNSETTLED_SECONDS", 3600)
    loop = asyncio.new_event_loop()

    def run(**options):
        quick = settings(stateful_step_count=30, suppress_health_check=list(HealthCheck), **options)
        run_state_machine_as_test(lambda: Buyer(database, Path(folder), loop), settings=quick)

    with tempfile.TemporaryDirectory() as folder, InlineDatabase(None, Path(folder)) as database:
        yield run
    loop.close()


def test_the_guarantees_hold_after_every_step(run_machine):
    run_machine(max_examples=60)


@pytest.mark.slow
def test_the_guarantees_hold_over_many_more_runs(run_machine):
    run_machine(max_examples=500)


def test_the_machine_catches_a_ledger_that_forgets_keys(run_machine, monkeypatch):
    def forgetful(found, order, attempt):
        return Buy() if found and found[0].same == "key" else decide(found, order, attempt)

    monkeypatch.setattr(ledger_module, "decide", forgetful)

    with pytest.raises(AssertionError):
        run_machine(max_examples=60, phases=["generate"], report_multiple_bugs=False)
