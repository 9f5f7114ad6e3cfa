"""A line reaches the caller when it is printed, and what goes elsewhere is still buffered."""

import asyncio
import tomllib
from pathlib import Path

import pytest

from app.sandbox.languages import BUILT_IN
from app.sandbox.program import Program
from app.sandbox.tiers import TIERS
from harness.services import eventually
from tests.support.sandboxes import open_runner

pytestmark = pytest.mark.timeout(1800)
ENDLESS = tomllib.loads(Path(__file__).with_name("lines.toml").read_text())
CRASHING = {
    "c": '#include <stdio.h>\n#include <signal.h>\nint main() { puts("one"); raise(9); }',
    "perl": 'print "one\\n"; kill 9, $$',
    "ruby": 'puts "one"; Process.kill(9, $$); sleep',
}
CHILDREN = {"c": "gcc -xc code && ./a.out", "perl": "perl code", "ruby": "ruby code"}


@pytest.fixture(scope="module")
async def runner(all_languages):
    async with open_runner(all_languages) as runner:
        yield runner


@pytest.mark.parametrize("language", BUILT_IN)
async def test_lines_arrive_while_the_program_runs(runner, language):
    program, seen = Program(BUILT_IN[language], TIERS["standard"], ENDLESS[language], 300), []

    async with runner.pool.take(program.tier, program.boot, demand=False) as sandbox:
        running = asyncio.create_task(sandbox.run(program, lambda _, text: seen.append(text)))
        try:
            await eventually(lambda: "".join(seen) == "one\ntwo\n" or running.done(), 60)
            assert not running.done(), running.result()
        finally:
            running.cancel()


@pytest.mark.parametrize("language", CRASHING)
async def test_a_crash_loses_no_line(run, language):
    result = await run(CRASHING[language], language)

    assert (result["exitCode"], result["stdout"]) == (137, "one\n")


@pytest.mark.parametrize("language", CRASHING)
async def test_a_childs_crash_loses_no_line_and_its_pipes_and_files_stay_buffered(run, language):
    child, files = CHILDREN[language], [{"path": "code", "content": CRASHING[language]}]

    result = await run(
        f"{child}; echo -; {child} | cat; {child} >file; cat file", "sh", files=files
    )

    assert result["stdout"] == "one\n-\n"


@pytest.mark.parametrize("language", CRASHING)
async def test_a_test_cases_output_stays_buffered(run, language):
    [case] = (await run(CRASHING[language], language, cases=[{}]))["cases"]

    assert (case["exitCode"], case["stdout"]) == (137, "")


async def test_a_program_built_with_the_address_sanitizer_starts(run):
    code = "echo 'int main() { return 4; }' | gcc -fsanitize=address -xc - && ./a.out"

    result = await run(code, "bash", env={"ASAN_OPTIONS": "detect_leaks=0"})

    assert (result["exitCode"], result["output"]) == (4, "")


async def test_a_program_that_fails_an_assertion_has_not_run_out_of_memory(run):
    code = """
        #include <stdlib.h>
        int main(void) {
            for (int n = 0; n < 170 << 8; n++) *(volatile char *)malloc(4096) = 1;
            abort();
        }
    """
    alone, graded = await run(code, "c", "basic"), await run(code, "c", "basic", cases=[{}])

    assert (alone["status"], alone["exitCode"]) == ("error", 134)
    assert graded["cases"][0]["status"] == "error"
