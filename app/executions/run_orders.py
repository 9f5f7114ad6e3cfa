"""The order for a run."""

import functools
import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.executions.answer import describe
from app.executions.billing import BillRequest
from app.executions.engine import Engine, Run, Turn
from app.executions.request import CheckedRun
from app.grading.grader import Grader, Grading
from app.payments.claim import Claim
from app.payments.order import Fulfilled, Order, Work
from app.sandbox.output import Watcher
from app.sandbox.program import Outcome, Program
from app.web.bodies import Incoming, is_large
from app.web.paywall import not_metered
from app.web.spool import LARGE
from tollbox.contract import receipts
from tollbox.contract.errors import UnavailableError
from tollbox.contract.money import UNITS_PER_DOLLAR
from tollbox.contract.runs import ExecuteResult


class RunOrder(Order):
    """Leaves no trace but its payment and, for a day, its result."""

    product = "run"
    reruns = 3

    def __init__(
        self,
        engine: Engine,
        program: Program,
        price: int,
        *more: object,
        watcher: Watcher | None = None,
        grading: Grading | None = None,
        bill: BillRequest | None = None,
    ) -> None:
        files = {path: hashlib.sha256(data).digest() for path, data in program.files.items()}
        request = (program.language.name, program.tier.name, program.seconds, program.code)
        # Without these, a request has the fingerprint that it had before they existed.
        if program.args or program.env or program.is_notebook:
            more = (*more, program.args, program.env, program.is_notebook)
        if grading:  # What a case takes from the request is not repeated, since it may be large.
            cases = [
                (it.stdin != program.stdin and it.stdin, it.args != program.args and it.args)
                for it in program.cases
            ]
            more = (*more, cases, program.case_seconds, _described(grading))
        if program.packages:
            more = (*more, {"packages": program.packages})
        if program.compiler_options:
            more = (*more, {"compilerOptions": program.compiler_options})
        self._bill = bill = bill or BillRequest()
        if bill.metered is not None or bill.request_hash:
            more = (*more, {"metered": bill.metered, "receipt": bill.request_hash})
        self.metered = bill.metered if engine.billing.rates else False
        super().__init__(price, *request, program.stdin, files, *more)
        self._engine, self.program, self._grading = engine, program, grading
        self.seconds = program.most_seconds
        self._watcher, self._turn = watcher, Turn(engine)

    def check_for_sale(self) -> None:
        if self._bill.metered and not self.metered:
            raise not_metered()

    def on_settlement_ended(self) -> None:
        self._turn.can_store.set()

    def on_spooled(self) -> None:
        self._turn.end()

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        self._grader = Grader(self._grading, self.program) if self._grading else None
        async with self._engine.reserve(self.program, payer, self._turn, self._grader) as run:
            yield functools.partial(self._work, run)

    def answer(self, result: ExecuteResult, outcome: Outcome) -> Struct:
        """What is stored, and sent to the buyer."""
        return result

    async def _work(self, run: Run, claim: Claim) -> Fulfilled:
        outcome = await run(self._watcher)
        is_big = bool(outcome.files or self._grader) or len(outcome.output) > LARGE
        return await in_thread_if(
            is_big, lambda: self._billed(claim, outcome, self._result(claim, outcome))
        )

    def _result(self, claim: Claim, outcome: Outcome) -> ExecuteResult:
        languages = self._engine.languages
        result = describe(f"exec_{claim.id}", self.program, outcome, languages)
        return (
            self._grader.verdicts.added_to(result, outcome, languages) if self._grader else result
        )

    def _billed(self, claim: Claim, outcome: Outcome, result: ExecuteResult) -> Fulfilled:
        """Adds the charge to `result`, and a receipt if one was asked for."""
        billing, tier, language = self._engine.billing, self.program.tier, self.program.language
        cost = claim.amount
        if claim.metered and billing.rates:
            cost = min(cost, billing.rates.cost(tier, outcome, result.cases))
        result.charged = cost / UNITS_PER_DOLLAR
        if self._bill.request_hash and billing.receipt_key:
            result.ignored_fields = self._bill.ignored
            runtime = f"{language.name} {self._engine.versions.get(language.name, '')}".strip()
            result.receipt = receipts.issue(
                billing.receipt_key, self._bill.request_hash, result, runtime, claim.payer
            )
        run_ms = round(outcome.milliseconds + outcome.compile_milliseconds, 3)
        usage = {"language": language.name, "tier": tier.name, "run_ms": run_ms}
        return Fulfilled(msgspec.json.encode(self.answer(result, outcome)), cost, usage=usage)


def _described(grading: Grading) -> object:
    """For a fingerprint, which must not change with the file of a checker's language."""
    it = grading.checker
    return replace(
        grading, checker=it and (it.language.name, it.code, it.files, it.compiler_options)
    )


async def prepare(
    engine: Engine, request: Incoming, run: CheckedRun, order: Callable[[Program], RunOrder]
) -> RunOrder:
    """Makes a buyer's order. Every route that sells a run passes here. Raises ApiError."""
    # Under overload, even a look at the ledger for each refused call would slow the others.
    if engine.capacity.is_overrun:
        raise UnavailableError("busy", "The queue is full. This request charged nothing.")
    return await in_thread_if(is_large(request), lambda: order(run.program()))


async def prepare_paid_call(
    engine: Engine, request: Incoming, run: CheckedRun, price: int, watcher: Watcher | None = None
) -> RunOrder:
    def order(program: Program) -> RunOrder:
        return RunOrder(engine, program, price, watcher=watcher, grading=run.grading, bill=run.bill)

    return await prepare(engine, request, run, order)
