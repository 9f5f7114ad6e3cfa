"""Right solutions pass, whatever else the machine is doing."""

import asyncio

import pytest

from tests.cases.test_running import OBEYS, column

BURNS = "import time\nend = time.process_time() + %s\nwhile time.process_time() < end: pass"


async def test_the_limit_is_on_cpu_time_with_a_wider_one_for_sleep(run):
    codes = [
        BURNS % 0.1,
        BURNS % 0.6,
        "import time; time.sleep(0.8)",
        "import time; time.sleep(60)",
    ]

    result = await run(
        OBEYS, tier="basic", cases=[{"stdin": it} for it in codes], caseTimeoutSecs=0.3
    )

    assert column(result, "status") == ["ok", "timeout", "ok", "timeout"]


@pytest.mark.slow
async def test_waiting_for_a_core_counts_against_neither_a_case_nor_the_call(run):
    neighbours = [
        asyncio.create_task(run("while :; do :; done", "bash", "basic")) for _ in range(12)
    ]
    await asyncio.sleep(2)

    result = await run(BURNS % 0.4, cases=[{}] * 3, caseTimeoutSecs=0.5, timeoutSecs=1.6)
    await asyncio.gather(*neighbours)

    assert result["passed"] == 3


@pytest.mark.slow
async def test_starting_node_does_not_use_up_the_call(run):
    cases = [{"expectedOutput": "3"}] * 30

    assert (await run("console.log(3)", "javascript", "basic", cases=cases, timeoutSecs=1.5))[
        "success"
    ]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            "import functools, sys; sys.setrecursionlimit(10**6)\n"
            "f = functools.cache(lambda n: n and f(n - 1) + 1); print(f(100000))",
        ),
        ("javascript", "const f = (n) => n && f(n - 1) + 1; console.log(f(100000))"),
        (
            "python",
            "import os, sys; print(0 if sys.stdout.write_through else 100000 * "
            "int(os.environ['ONLINE_JUDGE']))",
        ),
    ],
)
@pytest.mark.parametrize("args", [[], ["a"]])
async def test_a_case_has_a_judges_stack_buffers_and_variable(run, language, code, args):
    result = await run(code, language, cases=[{"expectedOutput": "100000", "args": args}])

    assert result["success"], result
