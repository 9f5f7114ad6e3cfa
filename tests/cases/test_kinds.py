"""Functions, tests and checkers."""

import asyncio
import json

import pytest

from harness.commands import run_command
from harness.services import api_key, program, variables
from tests.cases.test_running import column
from tests.support.messages import names
from tests.support.schemas import fitting

ADD = {
    "a function": ("python", "def add(a, b):\n    print('debug', end='')\n    return a + b"),
    "a method": (
        "python",
        "class Solution:\n    def add(self, a: Optional[int], b: List[int]):\n"
        "        return reduce(operator.add, deque([a, b])) * pow(1, 1, 2)\n"
        "if __name__ == '__main__':\n    input()",
    ),
    "a variable": ("javascript", "var add = function (a, b) { return _.sum([a, b]) }"),
    "a class": ("javascript", "class Solution { async add(a, b) { return a + b } }"),
    "an export": ("javascript", "module.exports = { add: (a, b) => a + b } // the end"),
    "a module": ("javascript", "import fs from 'fs'\nexport const add = (a, b) => a + b"),
    "typed": ("typescript", "export function add(a: number, b: number): number { return a + b }"),
}


@pytest.mark.parametrize("shape", ADD)
async def test_a_function_is_called_and_its_value_compared(run, shape):
    language, code = ADD[shape]
    cases = [{"arguments": [1, 2], "expectedReturn": 3}, {"arguments": [2, 2], "expectedReturn": 5}]

    result = await run(code, language, function="add", cases=cases)

    assert (column(result, "passed"), column(result, "returned")) == ([True, False], [3, 4]), result
    assert set(column(result, "stdout")) <= {"", "debug"}


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "def f(text): return eval(text)"),
        ("javascript", "const f = (text) => eval(text)"),
    ],
)
async def test_values_are_compared_as_json(run, language, code):
    python = language == "python"
    pairs = [
        ("None" if python else "undefined", None, True),
        ("0", None, False),
        ("1", True, False),
        ("1.0", 1, True),
        ("0.1 + 0.2", 0.3, True),
        ("1000000001", 1000000000, False),
        ("10**30" if python else "10n**30n", 10**30, True),
        ("({'a': [1, 'ž'], 'b': 2})", {"b": 2, "a": [1, "ž"]}, True),
        ("[1, 2]", [2, 1], False),
        ("(1, 2)" if python else "new Set([1, 2])", [1, 2], True),
        ("'1.0'", "1", False),
        ("float('nan')" if python else "NaN", None, False),
    ]
    cases = [{"arguments": [text], "expectedReturn": value} for text, value, _ in pairs]

    result = await run(code, language, function="f", cases=cases, tolerance=1e-6)

    assert column(result, "passed") == [passes for *_, passes in pairs]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "raise SystemExit"),
        ("python", "import os\ndef f(): os._exit(0)"),
        ("python", "def g(): pass"),
        ("javascript", "process.exit(0)"),
        ("javascript", "const f = () => new Promise(() => {})"),
        ("javascript", "return"),
    ],
)
async def test_a_solution_that_leaves_early_does_not_pass(run, language, code):
    test = "f()" if language == "python" else "await f()"
    cases = [{"arguments": [], "expectedReturn": None}, {"test": test}]

    result = await run(code, language, function="f", cases=cases)

    assert (result["success"], column(result, "status")) == (False, ["error"] * 2)


@pytest.mark.parametrize(
    ("language", "test"),
    [
        ("python", "assert f(1) == N"),
        ("python", "def check(candidate):\n    assert candidate(1) == N"),
        ("python", "def test_it():\n    assert f(1) == N"),
        ("python", "if __name__ == '__main__':\n    assert f(1) == N"),
        (
            "python",
            "import unittest\nclass T(unittest.TestCase):\n def test(s): s.assertEqual(f(1), N)\n"
            "unittest.main()",
        ),
        ("python", "def test():\n    assert f(1) == N, 'test failed'"),
        ("python", "def check(candidate):\n    # check it\n    assert candidate(1) == N"),
        ("python", "class TestF:\n    def test_a(self): assert f(1) == N"),
        ("python", "async def test_a(): assert f(1) == N"),
        (
            "python",
            "from unittest import *\nclass T(TestCase):\n def test(s): s.assertEqual(f(1), N)\n"
            "main()",
        ),
        (
            "python",
            "import pytest\n@pytest.mark.parametrize('a, b', [(0, 1), (1, N)])\n"
            "def test_a(a, b): assert f(a) == b",
        ),
        ("javascript", "function check(candidate) { assert.equal(candidate(1), N) } // check"),
        ("javascript", "const test = () => { for (_ of [1]) assert.equal(f(_), N) }"),
        ("javascript", "console.assert(f(1) === N)"),
        ("javascript", "import { equal } from 'node:assert'; equal(f(1), N)"),
        ("typescript", "const n: number = N; assert.equal(await f(1), n)"),
    ],
)
async def test_a_test_passes_only_if_it_reaches_its_end(run, language, test):
    code = "def f(x): return x + 1" if language == "python" else "const f = (x) => x + 1"
    cases = [{"test": test.replace("N", each)} for each in "23"]

    result = await run(code, language, function="f", cases=cases)

    assert column(result, "passed") == [True, False], result


@pytest.mark.parametrize("call", ["bisect.bisect(copy.deepcopy(a), 1)", "bisect(copy(a), 1)"])
async def test_a_module_and_its_function_of_that_name_are_both_there(run, call):
    cases = [{"arguments": [[1, 2]], "expectedReturn": 1}]

    assert (await run(f"def f(a): return {call}", function="f", cases=cases))["passed"] == 1


async def test_a_solution_cannot_make_its_checker_seem_broken(run):
    checker = {"language": "bash", "code": 'cat "$2" >&2; exit 1'}

    result = await run("print('\\nTraceback (most recent call')", cases=[{}], checker=checker)

    assert (column(result, "status"), result["passed"]) == (["ok"], 0)


async def test_a_traceback_has_the_solutions_own_lines(run):
    cases = [{"test": "f()", "stdin": "7\n"}]

    [case] = (await run("def f():\n    print(input())\n    1 / 0", cases=cases))["cases"]

    assert (case["stdout"], "main.py" in case["stderr"]) == ("7\n", False)
    assert '"solution.py", line 3' in case["stderr"]


DIVIDES = """import sys
number, answer, note = (open(path).read() for path in sys.argv[1:])
print(note)
sys.exit(0 if int(number) % int(answer) == 0 else 1)"""


async def test_a_checker_accepts_rejects_or_crashes(run):
    cases = [{"stdin": number, "expectedOutput": "any"} for number in ("6\n", "7\n", "x\n")]

    result = await run("echo 3", "bash", cases=cases, checker={"language": "PY", "code": DIVIDES})

    assert column(result, "status") == ["ok", "ok", "checker_error"]
    assert (column(result, "passed"), column(result, "message")[:2]) == (
        [True, False, False],
        ["any"] * 2,
    )
    assert result["status"] == "checker_error"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "def"),
        ("javascript", "null.a"),
        ("typescript", "const = :"),
        ("bash", "kill -9 $$"),
        ("bash", "exit 3"),
    ],
)
async def test_a_broken_checker_gives_no_verdict(run, language, code):
    result = await run("print(1)", cases=[{}], checker={"language": language, "code": code})

    assert column(result, "status") == ["checker_error"]


async def test_a_solution_and_its_checker_share_no_file(run):
    checker = {"language": "bash", "code": 'test ! -e /tmp/planted && test "$(cat "$2")" = main.sh'}

    result = await run("touch /tmp/planted; ls -I out", "bash", cases=[{}] * 2, checker=checker)

    assert result["passed"] == 2


async def test_the_rest_is_skipped_after_a_failure_on_request(run):
    cases = [{"expectedOutput": each} for each in "121"]

    result = await run("print(1)", cases=cases, stopAtFailure=True)

    assert (result["status"], column(result, "status")) == ("ok", ["ok", "ok", "skipped"])


async def test_null_and_large_arguments_pass_through_the_paid_call(service):
    cases = [{"arguments": [list(range(100_000))], "expectedReturn": None}]
    job = program("def f(a): a.sort()", function="f", cases=cases, receipt=True)
    key = (await service.agent())[1] | {"Idempotency-Key": "one"}

    result = (await service.execute(job, key)).json()
    other = await service.execute(job | {"function": "g"}, key)

    fitting("execute-response", result)
    assert (result["passed"], column(result, "returned"), other.status_code) == (1, [None], 409)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"function": "f"}, "function cases"),
        ({"function": "f", "cases": [{"stdin": "1"}]}, "cases[0] arguments"),
        ({"function": "f", "cases": [{"arguments": [1]}]}, "cases[0] expectedReturn"),
        ({"function": "f();", "cases": [{"test": "1"}]}, "function"),
        ({"cases": [{"arguments": [], "expectedReturn": 1}]}, "cases[0].arguments function"),
        ({"cases": [{"expectedReturn": None}]}, "cases[0] arguments"),
        ({"cases": [{"test": "1"}, {}]}, "cases[1] test"),
        ({"cases": [{"test": "1"}], "language": "bash"}, "Python"),
        ({"cases": [{}], "checker": {"language": "cobol", "code": "1"}}, "checker.language"),
        ({"cases": [{}], "checker": {"language": "py", "source": "1"}}, "checker.source code"),
        ({"cases": [{}], "checker": {"language": "py"}}, "checker.code"),
        ({"cases": [{}], "failFast": True}, "stopAtFailure"),
        ({"compilerOptions": "-O0"}, "compilerOptions python"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_what_is_half_said_is_named_and_free(service, more, cause):
    reply = await service.execute(program("1") | more, service.wallet().pay())

    assert (reply.status_code, service.revenue()) == (400, 0)
    assert names(reply.json()["message"], cause)


async def test_the_command_takes_a_file_of_cases_and_a_checker(service, tmp_path):
    _, key = await service.agent()
    (tmp_path / "f.py").write_text("def f(n): return 2")
    (tmp_path / "check.py").write_text(DIVIDES.replace("int(number)", "eval(number)[0]"))
    lines = (json.dumps({"arguments": [number]}) for number in (4, 5, 6))
    (tmp_path / "cases.jsonl").write_text("\ufeff" + "\r\n".join(lines) + "\r\n")
    words = ["run", tmp_path / "f.py", "--cases", tmp_path / "cases.jsonl", "--function", "f"]
    words += ["--checker", tmp_path / "check.py", "--stop-at-failure", "--json"]

    done = await asyncio.to_thread(
        run_command, words, variables(url=service.url, api_key=api_key(key))
    )

    assert (done.returncode, column(json.loads(done.stdout), "passed")) == (1, [True, False, False])
