"""Cases on each backend: each starts as a fresh run would, and fails alone."""

import re

import pytest

from app.units import MIB

ADDS = {
    "python": "import sys\nprint(int(input()) + int(sys.argv[1]))",
    "bash": "read -r n; echo $((n + $1))",
    "javascript": "console.log(+require('fs').readFileSync('/dev/stdin') + +process.argv[2])",
    "typescript": "import fs from 'fs'; const n: number = +fs.readFileSync(0, 'utf8');"
    "console.log(n + +process.argv[2])",
}
OBEYS = "exec(open(0).read())"


def column(result, name):
    return [case[name] for case in result["cases"]]


@pytest.mark.parametrize("language", ADDS)
async def test_each_case_has_its_input_its_arguments_and_its_verdict(run, language):
    cases = [
        {"stdin": "1\n", "args": ["2"], "expectedOutput": "3 \r\n\r\n"},
        {"stdin": "5\n", "expectedOutput": "16"},
        {"args": ["3"]},
    ]
    result = await run(ADDS[language], language, cases=cases, stdin="7\n", args=["10"])

    assert column(result, "stdout") == ["3\n", "15\n", "10\n"]
    assert column(result, "status") == ["ok"] * 3
    assert column(result, "passed") == [True, False, True]
    assert (result["status"], result["success"], result["passed"]) == ("ok", False, 2)
    assert re.findall(r"\d+", result["output"]) == ["2", "3"]
    assert min(column(result, "cpuTime") + column(result, "executionTime")) > 0


@pytest.mark.parametrize("env", [{}, {"PATH": "/nowhere", "A": "b c"}], ids=["forked", "started"])
@pytest.mark.parametrize(
    "code",
    [
        "import sys; print(sys.argv, sys.path, sorted(sys.modules), __name__, __file__)",
        "import os; print(sorted(os.listdir('/proc/self/fd')), os.listdir(), os.umask(0))",
        "import os; own = '_ SHLVL SANDBOX_STDOUT ONLINE_JUDGE STACK_KIB PYTHONUNBUFFERED'.split()"
        "\nprint(sorted(each for each in os.environ.items() if each[0] not in own))",
        "from signal import *; print(*map(getsignal, valid_signals()), pthread_sigmask(0, []))",
        "import gc; open('/dev/stdout', 'w').write('a'); print(gc.isenabled(), input())",
        "import select, struct; print(select.WORD, open('data').read())",
        "def f(): 1 / 0\nf()",
        "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)",
        "import atexit, threading as t; atexit.register(print, 2); t.Timer(0.1, print).start()",
        "import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))",
    ],
    ids=range(10),
)
async def test_a_python_case_behaves_as_a_run_by_itself(run, code, env):
    files = [{"path": "data", "content": "d"}]
    files += [{"path": "select.py", "content": "WORD = 1"}] * ("WORD" in code)
    alone = await run(code, stdin="x", files=files, env=env)
    result = await run(code, files=files, env=env, cases=[{"stdin": "x"}] * 2)

    for name in ("status", "stdout", "stderr", "exitCode"):
        assert column(result, name) == [alone[name]] * 2


async def test_each_case_has_its_own_random_seeds(run):
    code = "import random, numpy, sympy.core.random as s\n"
    code += "print(random.random(), numpy.random.random(), s.random())"
    result = await run(code, cases=[{}] * 3, caseTimeoutSecs=20)

    assert len(set("".join(column(result, "stdout")).split())) == 9


async def test_a_case_that_hangs_floods_or_runs_out_of_memory_fails_alone(run):
    faults = {
        "timeout": "import os; os.close(1); os.close(2)\nwhile True: pass",
        "output_limit": "while True: print('x' * 9999)",
        "memory_limit": "kept = []\nwhile True: kept.append(bytearray(b'x') * 10**7)",
        "error": "import absent",
    }
    good = {"stdin": "print('y' * 200_000)", "expectedOutput": "y" * 200_000}
    cases = [case for code in faults.values() for case in ({"stdin": code}, good)]

    result = await run(OBEYS, cases=cases)

    assert column(result, "status") == [status for fault in faults for status in (fault, "ok")]
    assert column(result, "passed") == [False, True] * 4
    assert (result["status"], result["passed"]) == ("timeout", 4)
    assert [case.get("truncated") for case in result["cases"][2:4]] == [True, None]


async def test_all_output_is_judged_though_what_is_returned_fits_the_tier(run):
    text = "z" * 400_000
    cases = [{"expectedOutput": text}] * 5 + [{"expectedOutput": f"{text}!"}]

    result = await run("print('z' * 400_000)", tier="basic", cases=cases)

    assert column(result, "passed") == [True] * 5 + [False]
    assert MIB // 2 < len("".join(column(result, "stdout"))) <= MIB


async def test_cases_that_the_time_does_not_reach_are_skipped(run):
    cases = [{"stdin": "pass"}, {"stdin": "import time; time.sleep(9)"}, {}, {}]

    result = await run(OBEYS, cases=cases, timeoutSecs=2, caseTimeoutSecs=10)

    assert column(result, "status") == ["ok", "timeout", "skipped", "skipped"]
    assert (result["success"], result["passed"]) == (False, 1)


async def test_the_most_cases_and_a_large_input(run):
    cases = [{"stdin": "a" * n, "expectedOutput": str(n)} for n in (*range(499), 16 * MIB)]

    assert (await run("wc -c", "bash", cases=cases))["passed"] == 500
