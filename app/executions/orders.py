"""Runs, as things that the gate sells."""

import functools
import hashlib
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

import msgspec

from app.agents.registry import Agent
from app.executions.engine import Engine, Run
from app.executions.events import Hub
from app.executions.narrator import Narrator
from app.executions.records import Runs
from app.executions.result import describe
from app.payments.claim import Claim
from app.payments.order import Goods, Order, Work
from app.sandbox.program import Program
from app.sandbox.transcript import Watcher


class RunOrder(Order):
    """Leaves no trace but its payment and, for a day, its result."""

    product = "run"

    def __init__(
        self,
        engine: Engine,
        program: Program,
        price: int,
        *more: object,
        watcher: Watcher | None = None,
    ) -> None:
        files = {path: hashlib.sha256(data).digest() for path, data in program.files.items()}
        request = (program.language.name, program.tier.name, program.seconds, program.code)
        super().__init__(price, *request, program.stdin, files, *more)
        self._engine, self.program = engine, program
        self.seconds = program.seconds
        self._watcher = watcher

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        async with self._engine.reserve(self.program, payer) as run:
            yield functools.partial(self._work, run)

    async def _work(self, run: Run, claim: Claim) -> Goods:
        outcome = await run(self._watcher)
        return Goods(msgspec.json.encode(describe(f"exec_{claim.id}", self.program, outcome)))


class RecordedRunOrder(RunOrder):
    """An agent's run that others can watch, and read afterwards. Sold only for credit."""

    product = "recorded_run"

    def __init__(
        self, runs: Runs, hub: Hub, engine: Engine, program: Program, price: int, agent: Agent
    ) -> None:
        super().__init__(engine, program, price, agent.private)
        self._runs, self._hub, self._agent = runs, hub, agent
        self._narrating = ExitStack()

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        # The end is announced once the run is stored, so that whoever hears it finds the logs.
        with self._narrating:
            async with super().reserve(payer) as work:
                yield work

    async def _work(self, run: Run, claim: Claim) -> Goods:
        run_id = f"exec_{claim.id}"
        narrator = Narrator(self._hub, run_id, self._agent, self.program)
        narrator.outcome = await run(self._narrating.enter_context(narrator).hear)
        result = describe(run_id, self.program, narrator.outcome) | {"private": self._agent.private}
        record = self._runs.recorder(self._agent, self.program, result)
        return Goods(msgspec.json.encode(result), record)
