import asyncio

import pytest

from harness.commands import run_command
from harness.services import variables


@pytest.fixture
def tollbox(tmp_path):
    """`await tollbox(*words, **settings)` runs the command in the test's folder."""

    async def run(*words, typed="", **settings):
        done = await asyncio.to_thread(run_command, words, variables(**settings), tmp_path, typed)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
