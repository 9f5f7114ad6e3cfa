import asyncio
import subprocess

import pytest

from tests.support.services import TOLLBOX, variables


@pytest.fixture
def tollbox(tmp_path):
    """`await tollbox(*words, **settings)` runs the command in the test's folder."""

    async def run(*words, typed="", **settings):
        done = await asyncio.to_thread(
            subprocess.run,
            [*TOLLBOX, *map(str, words)],
            env=variables(**settings),
            cwd=tmp_path,
            input=typed,
            capture_output=True,
            text=True,
            timeout=170,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
