"""A run that waits for room where the paid call would be refused, and answers as SandboxFusion."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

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


class QueuedRunOrder(RunOrder):
    def __init__(
        self,
        engine: Engine,
        program: Program,
        price: int,
        fetch: list[str],
        turns: asyncio.Semaphore,
    ) -> None:
        """`turns` is shared by one key's calls, so that only a few are in the machine's queue."""
        super().__init__(engine, program, price, "sandboxfusion", program.compile_seconds, fetch)
        self._fetch, self._turns = fetch, turns

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(WAIT_SECONDS), self._turns:
                    work = await self._when_free(held, payer)
            except TimeoutError:
                message = f"No sandbox came free in {WAIT_SECONDS} s. Nothing was charged."
                raise UnavailableError("busy", message) from None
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
