"""E2B's JavaScript clients, and the frameworks that are built on the Python ones."""

import asyncio
import io
import subprocess
from pathlib import Path

import pytest

from harness import npm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("key")]


async def test_javascript():
    await asyncio.to_thread(npm.node_modules)

    done = await asyncio.to_thread(
        subprocess.run, [npm.node(), npm.CLIENTS / "e2b.mjs"], capture_output=True, text=True
    )

    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


async def test_smolagents():
    from smolagents import AgentLogger, E2BExecutor, FinalAnswerTool, LogLevel  # noqa: PLC0415

    def work():
        executor = E2BExecutor(["numpy"], AgentLogger(LogLevel.OFF))
        executor.send_tools({"final_answer": FinalAnswerTool()})
        executor.send_variables({"given": 6})
        printed = executor("import numpy\nx = given * 7\nprint(x)")
        return printed.logs, executor("final_answer(x)")

    logs, last = await asyncio.to_thread(work)

    assert (logs.strip(), last.output, last.is_final_answer) == ("42", 42, True)


@pytest.mark.parametrize("kind", ["e2b", "e2b_code_interpreter"])
async def test_openai_agents(kind):
    from agents.extensions.sandbox import e2b  # noqa: PLC0415

    client = e2b.E2BSandboxClient()
    async with await client.create(options=e2b.E2BSandboxClientOptions(kind)) as session:
        await session.write(Path("in/a.txt"), io.BytesIO(b"text"))
        done = await session.exec("pwd; rev in/a.txt | tee b.txt")
        read, saved = await session.read(Path("b.txt")), await session.persist_workspace()

    assert (done.stdout, read.read()) == (b"/workspace\ntxet", b"txet")
    assert b"in/a.txt" in saved.read()
