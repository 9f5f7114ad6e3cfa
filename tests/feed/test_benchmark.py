import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_benchmark_of_watchers_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("TOLLBOX_BACKEND", "native")
    command = [sys.executable, "-m", "bench", "--quick", "--only", "watchers"]

    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)

    assert "| Print to 20 watchers" in table
