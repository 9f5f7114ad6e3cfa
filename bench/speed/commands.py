"""How long the buyer's commands take, from their start to their end."""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

from app.sandbox.toolchain import UV, run
from bench.speed.load import in_turns
from bench.speed.rows import Row
from harness.services import api_key, variables

_CLIENT = Path(__file__).parents[2] / "client"


async def commands(environment):
    """In an environment that has only the client, as a buyer's would."""
    venv, server = environment.folder / "buyer", environment.server
    run(*UV, "venv", "--python", sys.executable, venv)
    run(*UV, "pip", "install", "--compile-bytecode", "--python", venv, _CLIENT)
    given = variables(url=server.service.url, api_key=api_key(next(iter(server.keys.values()))))
    given |= {"XDG_CONFIG_HOME": str(venv), "PYTHONPATH": ""}

    def caller(expected, name, *words):
        def call():
            started = time.perf_counter()
            printed = subprocess.check_output(
                [venv / "bin" / name, *words], env=given, cwd=venv, stdin=subprocess.DEVNULL
            )
            assert expected in printed, printed
            return 1000 * (time.perf_counter() - started)

        return lambda: asyncio.to_thread(call)

    bare, helping, calling = await in_turns(
        [
            caller(b"42", "python", "-c", "print(6 * 7)"),
            caller(b"Usage", "tollbox", "--help"),
            caller(b"42", "tollbox", "run", "-c", "print(6 * 7)"),
        ],
        rounds=environment.size(21, 1),
        pause=0.1,
    )
    yield Row("`tollbox --help`", "ms", helping, "bare Python", bare, 5)
    yield Row("`tollbox run`, by key", "ms", calling, "bare Python", bare, 15)
