"""The order for a run that is recorded and shown to watchers."""

import re
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from msgspec.structs import replace

from app.agents.registry import Agent
from app.executions.billing import BillRequest
from app.executions.engine import Engine, Run
from app.executions.run_orders import RunOrder
from app.feed.events import Hub
from app.feed.publisher import RunPublisher
from app.feed.records import PRODUCT, Runs
from app.payments.claim import Claim
from app.payments.order import Fulfilled, Work
from app.sandbox.program import Program

# Beside the script, and not under out/, where it would come back anyway.
_SAVES_A_PICTURE = re.compile(r"""["'](?!out/)[^"'\n]{1,200}\.(png|jpe?g|gif|svg|webp)["']""")


class RecordedRunOrder(RunOrder):
    """An agent's run that others can watch, and read afterwards. Sold only for credit."""

    product = PRODUCT

    def __init__(
        self,
        runs: Runs,
        hub: Hub,
        engine: Engine,
        program: Program,
        price: int,
        agent: Agent,
        bill: BillRequest,
    ) -> None:
        super().__init__(engine, program, price, agent.private, bill=bill)
        # A picture that it unpacks or renames may be an upload, which is never published.
        is_public = not (agent.private or program.files or program.stdin or program.env)
        if is_public and not program.is_notebook and _SAVES_A_PICTURE.search(program.code):
            self.program = replace(self.program, returns_all_files=True)
        self._runs, self._hub, self._agent = runs, hub, agent
        self._publishing = ExitStack()

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        # The end is announced once the run is stored, so that a watcher finds the logs.
        with self._publishing:
            async with super().reserve(payer) as work:
                yield work

    async def _work(self, run: Run, claim: Claim) -> Fulfilled:
        run_id = f"exec_{claim.id}"
        publisher = RunPublisher(self._hub, run_id, self._agent, self.program)
        publisher.outcome = await run(self._publishing.enter_context(publisher).on_output)
        result = replace(self._result(claim, publisher.outcome), private=self._agent.private)
        record = self._runs.recorder(self._agent, self.program, result)
        return replace(self._billed(claim, publisher.outcome, result), apply=record)
