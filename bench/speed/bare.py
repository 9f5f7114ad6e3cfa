"""Baselines with no isolation: the sandbox's own interpreters, and tsx, started for each call."""

import asyncio
import subprocess
import tempfile
import time
from pathlib import Path

from app.sandbox.backends.box import environment
from app.sandbox.languages import LANGUAGES, node_heap_mib
from app.sandbox.tiers import TIERS

TIER = TIERS["standard"]


class Bare:
    def __init__(self, runtime, folder):
        self._runtime, self._folder = runtime, folder
        self._environment = environment(str(runtime), TIER) | {"HOME": str(folder)}
        self._environment["TMPDIR"] = str(folder)  # Where tsx keeps its cache.

    def caller(self, make_job, *launcher):
        """`launcher` is a script for the interpreter to run the program with."""
        return lambda: asyncio.to_thread(self._run, make_job(), launcher)

    def _run(self, job, launcher):
        if job.language == "python":
            command = [self._runtime / "python/bin/python"]
        else:
            heap = node_heap_mib(TIER)
            command = [self._runtime / "bin/node", f"--max-old-space-size={heap}"]
        main = LANGUAGES[job.language].main
        with tempfile.TemporaryDirectory(dir=self._folder) as work:
            Path(work, main).write_text(job.code)
            started = time.perf_counter()
            output = subprocess.check_output(
                [*command, *launcher, main],
                cwd=work,
                env=self._environment,
                stdin=subprocess.DEVNULL,
            )
            ended = time.perf_counter()
        job.check(output.decode())
        return (ended - started) * 1000
