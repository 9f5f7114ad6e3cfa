"""Runs one measure of the benchmark briefly, on a machine with no Docker engine."""

import subprocess
import sys
from pathlib import Path

from harness.services import variables


def quick_table(measure, scratch):
    env = variables(backend="native") | {"DOCKER_HOST": f"unix://{scratch}/none.sock"}
    command = [sys.executable, "-m", "bench", "--quick", "--only", measure]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], env=env, text=True)
