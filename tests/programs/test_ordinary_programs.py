"""Ordinary programs that sandboxes are known to get wrong."""

import asyncio

import pytest

from tests.support.messages import names

MEMORY_HOGS = {
    "python": 'x = [b"x" * 10**7 for _ in range(999)]',
    "javascript": "const x = []; for (;;) x.push(new Array(1e6).fill(1))",
    "bash": "head -c 400M /dev/zero | tail",
}


async def test_numeric_libraries_start_only_the_threads_that_the_tier_has_cores_for(run):
    code = """
import os, numpy as n, scipy.linalg
print((n.ones((300, 300)) @ n.ones((300, 300)))[0, 0], len(os.listdir("/proc/self/task")))
"""
    assert (await run(code))["output"] == "300.0 1\n"


async def test_what_was_printed_before_a_timeout_is_kept(run):
    programs = {
        "python": 'import time; print("before", end=""); time.sleep(999)',
        "javascript": 'process.stdout.write("before"); for (;;);',
        "bash": "printf before; (sleep 60; echo late) | cat",
    }
    calls = [run(code, language, "basic", timeoutSecs=4) for language, code in programs.items()]

    for result in await asyncio.gather(*calls):
        assert (result["status"], result["stdout"]) == ("timeout", "before")
        printed, explanation = result["output"].splitlines()
        assert (printed, "4 s" in explanation) == ("before", True)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "for i in range(20000): print(i)"),
        ("javascript", "for (let i = 0; i < 20000; i++) console.log(i); process.exit()"),
        ("typescript", "console.log([...Array(20000).keys()].join('\\n')); process.exit()"),
    ],
)
async def test_a_long_print_loop_loses_no_line(run, language, code):
    result = await run(code, language)

    assert result["status"] == "ok"
    assert result["stdout"].split() == [str(n) for n in range(20000)]


async def test_endless_output_stops_at_the_tiers_limit(run):
    result = await run("yes", "bash", "basic")

    assert (result["status"], len(result["stdout"])) == ("output_limit", 2**20)
    assert names(result["output"].splitlines()[-1], "basic 1 MiB")


async def test_runs_that_end_at_their_timeout_all_get_an_answer(run):
    calls = [run("import time; time.sleep(1)", tier="basic", timeoutSecs=1) for _ in range(8)]

    for result in await asyncio.gather(*calls):
        assert (result["status"], result["exitCode"]) in [("timeout", 137), ("ok", 0)]


@pytest.mark.parametrize("language", MEMORY_HOGS)
async def test_running_out_of_memory_is_called_that(run, language):
    result = await run(MEMORY_HOGS[language], language, "basic")

    assert result["status"] == "memory_limit"
    assert result["output"].endswith("it ran out of memory; the basic tier has 256 MiB.\n")


@pytest.mark.parametrize("code", ["raise SystemExit(137)", "import os; os.kill(os.getpid(), 9)"])
async def test_exit_code_137_alone_is_an_ordinary_error(run, code):
    result = await run(code)

    assert (result["status"], result["exitCode"], result["output"]) == ("error", 137, "")


async def test_a_background_child_does_not_hold_the_answer_back(run):
    result = await run("sleep 600 & echo started", "bash")

    assert (result["status"], result["output"]) == ("ok", "started\n")


async def test_bash_written_on_windows_runs(run):
    result = await run("\ufeffif true; then\r\n  echo ok\r\nfi\r\n", "bash")

    assert result["output"] == "ok\n"


@pytest.mark.parametrize(("language", "code"), [("python", "print(len(input()))"), ("sh", "wc -c")])
async def test_the_largest_code_and_stdin_arrive_whole(run, language, code):
    padded = f"{code} #".ljust(2**20, "x")

    result = await run(padded, language, stdin="y" * 2**20, files=[{"path": "a", "content": "b"}])

    assert result["output"] == f"{2**20}\n"


@pytest.mark.parametrize("language", ["javascript", "typescript"])
@pytest.mark.parametrize(
    "code",
    [
        'import os from "node:os"; console.log(await Promise.resolve(1))',
        'const os = require("os"); console.log(await Promise.resolve(1))',
        'import a from "os"; const b = require("os"); console.log(+(a.EOL === b.EOL))',
        "console.log(`${await 1}`)",
        "if (await 1) console.log(1)",
        "const all = [await 1]; console.log(...all)",
        "const { a } = { a: await 1 }; console.log(a)",
        "for await (const n of [1]) console.log(n)",
        "await (async () => console.log(1))()",
        "await 0; if (require.main === module) console.log(+__filename.startsWith(__dirname))",
        "await 0; module.exports = {}; exports.a = 1; console.log(require('./lib.js').a)",
        "import lib from './lib.js'; console.log(await lib.a)",
        "import { a } from './lib.js'; console.log(await a)",
    ],
)
async def test_require_import_and_top_level_await_mix(run, language, code):
    files = [{"path": "lib.js", "content": "exports.a = 1"}] if "lib" in code else []

    assert (await run(code, language, files=files))["output"] == "1\n"


async def test_a_typescript_syntax_error_names_its_line(run):
    result = await run("console.log('never');\nconst a: = 1", "typescript")

    assert (result["exitCode"], result["stdout"]) == (1, "")
    assert "main.ts:2:9" in result["stderr"]
    assert "const a: = 1" in result["stderr"]


@pytest.mark.parametrize(
    "code",
    [
        'throw new Error("x")',
        'await 0; throw new Error("x")',
        'import "./absent"',
        'await import("./absent")',
        'import "./broken"',
        'await import("./broken")',
    ],
)
async def test_a_typescript_failure_shows_none_of_our_code(run, code):
    result = await run(code, "typescript", files=[{"path": "broken.ts", "content": "let = ="}])

    assert result["exitCode"] == 1
    assert "Error" in result["stderr"] or "ERROR" in result["stderr"]
    assert "/inside/" not in result["stderr"]


async def test_a_typescript_worker_can_run_its_own_file(run):
    code = """
import { Worker, isMainThread, parentPort } from "worker_threads";
if (isMainThread) new Worker(__filename).on("message", console.log);
else parentPort!.postMessage(42 as number);
"""
    assert (await run(code, "typescript"))["output"] == "42\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import random; print(random.random())"),
        (
            "python",
            "import pandas, numpy, random\nprint(random.random(), numpy.random.rand())",
        ),
        ("javascript", "console.log(Math.random())"),
        ("bash", "echo $RANDOM-$RANDOM-$RANDOM"),
    ],
)
async def test_no_two_runs_share_a_seed(run, language, code):
    results = await asyncio.gather(*(run(code, language) for _ in range(3)))

    assert {result["status"] for result in results} == {"ok"}
    values = [value for result in results for value in result["stdout"].split()]
    assert len(set(values)) == len(values) >= 3
