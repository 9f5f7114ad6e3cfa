"""A run that waits for room where the paid call would be refused, and answers as SandboxFusion."""

import asyncio
import base64
from collections.abc import AsyncIterator, Hashable, MutableMapping
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec.structs import replace

from app.compat.sandboxfusion.messages import RunCodeResult, Step
from app.executions.engine import Engine
from app.executions.run_orders import RunOrder
from app.payments.order import Work
from app.sandbox.hints import limit_sentence
from app.sandbox.program import Outcome, Program
from tollbox.contract.errors import ApiError, UnavailableError
from tollbox.contract.runs import ExecuteResult

WAIT_SECONDS = 600
_PAUSE_SECONDS = 0.1
_IN_THE_QUEUE = 8

Turns = MutableMapping[Hashable, asyncio.Semaphore]


class QueuedRunOrder(RunOrder):
    def __init__(
        self,
        engine: Engine,
        program: Program,
        price: int,
        fetch: list[str],
        turns: Turns,
        deadline: float,
    ) -> None:
        """It must have a sandbox by `deadline`, on the event loop's clock."""
        # The same request has had this fingerprint since before the route gave options.
        plain = replace(program, compiler_options=())
        super().__init__(engine, plain, price, "sandboxfusion", program.compile_seconds, fetch)
        self.program, self._fetch, self._turns, self._deadline = program, fetch, turns, deadline

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        """One solution's cases leave a place for its key's others, however long they run."""
        places = max(1, self._engine.capacity.at_once(self.program.tier) - 1)
        of_solution = self._turns.setdefault((payer, self.program.code), asyncio.Semaphore(places))
        of_key = self._turns.setdefault(payer, asyncio.Semaphore(_IN_THE_QUEUE))
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout_at(
                    min(self._deadline, asyncio.get_running_loop().time() + WAIT_SECONDS)
                ):
                    await held.enter_async_context(of_solution)
                    async with of_key:
                        work = await self._when_free(held, payer)
            except TimeoutError:
                raise UnavailableError(
                    "busy", "No sandbox came free in time. Nothing was charged."
                ) from None
            yield work

    async def _when_free(self, held: AsyncExitStack, payer: str) -> Work:
        while True:
            try:
                return await held.enter_async_context(super().reserve(payer))
            except ApiError as error:
                if error.code != "busy":
                    raise
            await asyncio.sleep(_PAUSE_SECONDS)

    def answer(self, result: ExecuteResult, outcome: Outcome) -> RunCodeResult:
        split, is_built = outcome.compiler_characters, outcome.status != "compile_error"
        is_late = "timeout" in (outcome.status, outcome.compiler_limit)
        status, code = ("TimeLimitExceeded", None) if is_late else ("Finished", outcome.exit_code)
        compiled = Step(
            "Finished" if is_built else status,
            0 if is_built else code,
            outcome.compile_milliseconds / 1000,
            "",
            outcome.stderr[:split] if is_built else outcome.stderr,
        )
        cpu_time = outcome.cpu_milliseconds and outcome.cpu_milliseconds / 1000
        ran = Step(
            status,
            code,
            outcome.milliseconds / 1000,
            outcome.stdout,
            outcome.stderr[split:],
            cpu_time,
        )
        return RunCodeResult(
            status="Success" if result.success else "Failed",
            message=self._message(outcome),
            compile_result=compiled if self.program.language.compile else None,
            run_result=ran if is_built else None,
            executor_pod_name=None,
            files=self._fetched(outcome),
            charged=result.charged,
        )

    def _message(self, outcome: Outcome) -> str:
        missing = [
            f"{each.path} was not fetched: {each.reason}."
            for each in outcome.omitted
            if each.path in self.program.returned_uploads
        ]
        return " ".join(filter(None, [limit_sentence(self.program, outcome), *missing]))

    def _fetched(self, outcome: Outcome) -> dict[str, str]:
        written, found = {file.path: file for file in outcome.files}, {}
        for name in self._fetch:
            if file := written.pop(name.removeprefix("./"), None):
                is_text = file.encoding == "utf-8"
                found[name] = (
                    base64.b64encode(file.content.encode()).decode() if is_text else file.content
                )
        return found
