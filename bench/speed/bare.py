"""Baselines with no isolation: the sandbox's own toolchains, and tsx, started for each run."""

import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from app.sandbox.backends.box import environment
from app.sandbox.languages import BUILT_IN, node_heap_mib
from app.sandbox.tiers import TIERS

TIER = TIERS["standard"]
# As a person would compile and run each, at our level of optimisation. For Java, source mode is
# quicker than javac and then java.
_COMMANDS = {
    "python": ("", "python"),
    "javascript": ("", f"node --max-old-space-size={node_heap_mib(TIER)}"),
    "typescript": ("", f"node --max-old-space-size={node_heap_mib(TIER)}"),
    "java": ("", "java"),
    "c": ("gcc -O2 -o main main.c -lm", "./main"),
    "cpp": ("g++ -std=gnu++23 -O2 -o main main.cpp", "./main"),
    "go": ("go build -o main main.go", "./main"),
    "rust": ("rustc -O main.rs", "./main"),
}


class Bare:
    """Its home folder lasts, so the caches of Go, matplotlib and tsx stay warm."""

    def __init__(self, runtime, folder):
        self._folder = folder
        self._environment = environment(str(runtime), TIER) | {"HOME": str(folder)}
        self._environment["TMPDIR"] = str(folder)
        snapshot = runtime / "bin/node.snapshot"  # What other builds of Node have built in.
        self._node_options = [f"--snapshot-blob={snapshot}"] * snapshot.exists()

    def caller(self, make_job, *launcher):
        """`launcher` is what the interpreter gets before the program's file."""
        return lambda: asyncio.to_thread(self._run, make_job(), launcher)

    def install(self, command, folder):
        """The milliseconds for a command that may use this machine's network."""
        environment, started = os.environ | self._environment, time.perf_counter()
        subprocess.check_call(command, cwd=folder, env=environment)
        return (time.perf_counter() - started) * 1000

    def _run(self, job, launcher):
        """The milliseconds for compiling and running; with cases, for running only."""
        compiler, command = map(str.split, _COMMANDS[job.language])
        main = BUILT_IN[job.language].main
        command += self._node_options if command[0] == "node" else []
        command += [] if compiler else [*launcher, main]
        with tempfile.TemporaryDirectory(dir=self._folder) as work:
            Path(work, main).write_text(job.code)
            Path(work, "out").mkdir()
            where = {"cwd": work, "env": self._environment, "text": True}
            started = time.perf_counter()
            if compiler:
                subprocess.check_call(compiler, **where)
            if job.cases:
                started = time.perf_counter()
            inputs = [case["stdin"] for case in job.cases] or [""]
            outputs = [subprocess.check_output(command, input=each, **where) for each in inputs]
            ended = time.perf_counter()
        job.check("".join(outputs))
        return (ended - started) * 1000
