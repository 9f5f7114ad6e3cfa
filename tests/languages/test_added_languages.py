"""The languages that `tollbox setup --languages all` adds, on each backend."""

import asyncio
import functools

import pytest

from app.sandbox.languages import BUILT_IN, LANGUAGES
from app.sandbox.program import Program
from harness.plain import run_plainly
from harness.services import eventually
from tests.programs.differential import cases
from tests.support.messages import names
from tests.support.runs import PNG, returned

pytestmark = pytest.mark.timeout(1800)
ADDED = [name for name in BUILT_IN if name not in LANGUAGES]
JAVA_MAIN = "public static void main(String[] x) { System.out.print(1); }"


@pytest.mark.parametrize(("fields", "exit_code"), list(cases(*ADDED)))
async def test_a_program_behaves_on_the_basic_tier_as_on_the_plain_toolchain(
    run, fields, exit_code, request
):
    boxed, plain = await asyncio.gather(
        run(**fields, tier="basic"), asyncio.to_thread(run_plainly, **fields)
    )

    assert plain["exitCode"] == exit_code, plain
    assert {name: boxed[name] for name in plain} == plain
    assert (boxed["status"] == "compile_error") == ("failed_build" in request.node.name)
    assert (boxed["compileTime"] > 0) == bool(BUILT_IN[fields["language"]].compile)
    assert boxed["omittedFiles"] == []


@pytest.mark.parametrize(
    "code",
    [
        f"package a.b; class Helper {{}} public class Solution {{ {JAVA_MAIN} }}",
        f"class Outer {{ static class Inner {{ {JAVA_MAIN} }} }} // public class Wrong",
        "void main() { IO.print(1); }",
        f"class Helper {{ void main(int x) {{}} }} class B {{ {JAVA_MAIN} }}",
        f"class A {{ public static class B {{ static void main(String[] x) {{}} }} {JAVA_MAIN} }}",
    ],
    ids=["public", "nested", "no class", "another main", "outer"],
)
async def test_a_java_class_may_have_any_name(run, code):
    assert (await run(code, "java"))["output"] == "1"


@pytest.mark.parametrize(
    ("language", "code", "said"),
    [
        ("java", "class Solution {}", "main method"),
        ("go", "package solution", "package main"),
    ],
)
async def test_a_program_with_nothing_to_run_is_a_failed_build(run, language, code, said):
    result = await run(code, language)

    assert (result["status"], said in result["stderr"]) == ("compile_error", True)


@pytest.mark.parametrize("language", ["c", "cpp"])
async def test_sources_and_headers_may_lie_in_the_usual_folders(run, language):
    texts = {"include/a.h": "int a();", "src/a.c": '#include "a.h"\nint a() { return 3; }'}
    texts["b.c"] = "int b() { return 4; }"
    files = [{"path": path, "content": text} for path, text in texts.items()]
    code = '#include "a.h"\n#include "b.c"\nint main() { return a() + b(); }'

    assert (await run(code, language, files=files))["exitCode"] == 7


async def test_compiling_has_a_budget_and_takes_none_of_the_programs_time(run, monkeypatch):
    slow = """
        constexpr long spin() {
            long n = 0;
            for (int a = 0; a < 900; a++) for (int b = 0; b < 900; b++) n += a ^ b;
            return n;
        }
        constexpr long n = spin();
        int main() {}
    """
    built = await run(slow, "cpp", timeoutSecs=0.5)
    hurried = functools.partial(Program, compile_seconds=0.2)
    monkeypatch.setattr("app.executions.request.Program", hurried)
    stopped = await run(slow, "cpp")

    assert built["status"] == "ok"
    assert built["compileTime"] > built["executionTime"] + built["cpuTime"]
    assert (stopped["status"], stopped["executionTime"]) == ("compile_error", 0)
    assert names(stopped["output"], "compiler time")


async def test_figures_come_back_from_r_and_from_a_cell_of_python_3_14(run):
    plotted = await run("plot(1:3); hist(mtcars$mpg)", "r")
    code = "import matplotlib.pyplot as p, sys\np.bar(['東京'], 1)\nsys.version_info[:2]"
    cell = await run(code, "python3.14", mode="notebook")

    assert [content[:8] for content in returned(plotted).values()] == [PNG, PNG]
    assert (cell["output"], [each[:8] for each in returned(cell).values()]) == ("(3, 14)\n", [PNG])


async def test_newer_syntax_is_sent_to_python_3_14(run):
    assert 'use "language": "python3.14"' in (await run("type A = int"))["hint"]


async def test_bash_finds_the_compilers(run):
    code = "echo 'int main() { return 4; }' >a.c; make -s a && ./a; echo $?"

    assert (await run(code, "bash"))["output"] == "4\n"


async def test_a_service_names_and_sells_them_all(start_service, all_languages):
    service = await start_service(isolation=all_languages)
    _, key = await service.agent()
    job = {"code": "print(6 * 7)", "language": "LUA", "tier": "basic"}

    async def once_checked():
        report = (await service.http.get("/health.json")).json()
        return not report["unavailableLanguages"] and report["languages"]

    versions = await eventually(once_checked, 300)
    assert sorted(versions) == sorted(BUILT_IN)
    for name in ADDED:
        assert f"=={versions[name]}" in BUILT_IN[name].conda[0], name
    assert (await service.execute(job, key)).json()["output"] == "42\n"
    assert "rust, " in (await service.execute(job)).text
    assert '"rust"' in (await service.http.get("/openapi.json")).text


@pytest.mark.parametrize("language", ADDED)
async def test_each_language_runs_cases_on_the_basic_tier(run, language):
    code = BUILT_IN[language].prints_version
    expected = (await run(code, language))["stdout"]

    result = await run(code, language, "basic", cases=[{"expectedOutput": expected}] * 2)

    assert (result["success"], result["passed"]) == (True, 2), result


async def test_a_build_is_made_once_and_no_case_can_change_it(run):
    code = """
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        int main(int count, char **words) {
            printf("%s", __TIME__);
            if (count > 1) return system(words[1]) != 0;
        }
    """
    steps = [
        [],
        ["rm ~/.build/main; cp /bin/false ~/.build/main"],
        [],
        ["sleep 1; renice 5 -p 1 >&2"],
        [],
    ]
    result = await run(code, "c", cases=[{"args": each} for each in steps])
    failed = await run("int main() { absent; }", "c", cases=[{}, {}])

    assert result["passed"] == 5
    assert len({case["stdout"] for case in result["cases"]}) == 1
    assert (failed["status"], failed["passed"]) == ("compile_error", 0)
    assert [case["status"] for case in failed["cases"]] == ["skipped"] * 2
    assert "absent" in failed["stderr"]
