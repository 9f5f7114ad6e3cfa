"""Runs programs straight on a backend, and checks its limits before any hostile one is run."""

import json
import textwrap
from contextlib import asynccontextmanager, nullcontext

from app.sandbox.languages import LANGUAGES
from app.sandbox.pool import Pool
from app.sandbox.program import Program
from app.sandbox.tiers import TIERS
from app.units import MIB

BASIC = TIERS["basic"]

# Each asks for a little more than the basic tier has, and would be harmless if it got it.
A_LITTLE_TOO_MUCH_MEMORY = f"b'x' * {BASIC.memory + 32 * MIB}"
A_FEW_TOO_MANY_PROCESSES = f"""
    import os, signal
    made = 0
    try:
        while made < {BASIC.processes + 10}:
            if os.fork() == 0:
                signal.pause()
            made += 1
    except OSError:
        pass
    print(made)
"""
A_LITTLE_TOO_MUCH_DISK = f"""
    import os
    file = os.open("fill", os.O_WRONLY | os.O_CREAT)
    written = 0
    try:
        while written < {BASIC.disk + 8 * MIB}:
            written += os.write(file, bytes(65536))
    except OSError:
        pass
    os.unlink("fill")
    print(written)
"""
INTERFACES = """
    import json
    print(json.dumps([line.split(":")[0].strip() for line in open("/proc/net/dev") if ":" in line]))
"""


class SandboxRunner:
    def __init__(self, pool, isolation, payer=None):
        """With a `payer`, Python's sandboxes are copies of a template."""
        self.pool, self.isolation, self.payer = pool, isolation, payer

    async def run(self, code, language="python", *, tier=BASIC, seconds=150, **more):
        if self.payer and language == "bash":  # So that its programs try a forked box too.
            command = ["bash", "-c", textwrap.dedent(code)]
            code, language = f"import os; os.execvp('bash', {command!r})", "python"
        program = Program(LANGUAGES[language], tier, textwrap.dedent(code), seconds, **more)
        with (
            self.pool.expecting_many(tier, program.boot, self.payer)
            if self.payer
            else nullcontext()
        ):
            async with self.pool.take(tier, program.boot, payer=self.payer) as sandbox:
                is_copy = type(sandbox.box).__name__ == "_Copy"
                assert is_copy == bool(self.payer and program.boot.is_python)
                return await sandbox.run(program)

    async def saw(self, code, language="python", **more):
        """What a program prints as JSON."""
        outcome = await self.run(code, language, **more)
        assert outcome.status == "ok", outcome.output
        return json.loads(outcome.stdout)

    async def check_limits(self):
        assert await self.saw(A_FEW_TOO_MANY_PROCESSES) < BASIC.processes
        await self.check_other_limits()

    async def check_other_limits(self):
        assert (await self.run(A_LITTLE_TOO_MUCH_MEMORY)).status == "memory_limit"
        assert await self.saw(A_LITTLE_TOO_MUCH_DISK) <= BASIC.disk
        assert set(await self.saw(INTERFACES)) <= {"lo"}
        assert (await self.run("sleep 5", "bash", seconds=0.2)).status == "timeout"


@asynccontextmanager
async def open_runner(isolation, payer=None):
    with isolation.open() as backend:
        async with Pool(backend, 0 if payer else 32 * MIB) as pool:
            yield SandboxRunner(pool, isolation, payer)
