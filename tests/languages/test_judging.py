"""Solutions that are right on the usual judges."""

import pytest

from tollbox.contract.errors import InvalidError

pytestmark = pytest.mark.timeout(1800)
ALL = "#include <bits/stdc++.h>\nusing namespace std;\n"
RIGHT = {
    "deep": (
        "cpp",
        ALL
        + "int f(int n) { volatile int a[20] = {n}; return n ? f(n - 1) + !a[1] : 0; }\n"
        + "int main() { assert(f(300000)); cout << 7; }",
    ),
    "freopen": (
        "c",
        '#include <stdio.h>\nint main() {\n#ifndef ONLINE_JUDGE\nfreopen("a", "w", stdout);\n'
        '#endif\nputs("7"); }',
    ),
    "older": (
        "cpp",
        '#pragma GCC optimize("O3")\n#pragma GCC target("avx2")\n'
        + ALL
        + "int ranges; char s[9]; int main() { cin >> (s + 1); "
        + "vector<int> v{7}; cout << v[ranges]; }",
    ),
    "java": (
        "java",
        "class A { static int f(int n) { return n == 0 ? 7 : f(n - 1); } public static void "
        'main(String[] a) { if (Boolean.getBoolean("ONLINE_JUDGE")) '
        "System.out.print(org.javatuples.Pair.with(f(300000), 1).getValue0()); } }",
    ),
    "ruby": ("ruby", "def f(n) = n.zero? ? 7 : f(n - 1)\nputs f(100_000)"),
    "tables": ("sql", "SELECT n FROM t;"),
    "perl": ("perl", "use Test::Deep (); use Data::Compare; print 6 + Compare([1], [1])"),
    "lua": ("lua", 'require("luaunit").assertEquals(1, 1) print(7)'),
}


@pytest.mark.parametrize("name", RIGHT)
async def test_a_right_solution_passes(run, name):
    language, code = RIGHT[name]
    stdin = "CREATE TABLE t AS SELECT 7 AS n;" if language == "sql" else "a"

    result = await run(code, language, cases=[{"stdin": stdin, "expectedOutput": "7"}])

    assert (result["success"], result["stderr"]) == (True, ""), result


@pytest.mark.parametrize(
    ("language", "options", "printed"),
    [
        ("c++17", ["-DN=1"], "201703 1"),
        ("cpp", ["-std=c++14 -O0", "-DN=2"], "201402 2"),
        ("c11", ["-DN=3"], "201112 3"),
    ],
)
async def test_a_standard_and_flags_can_be_chosen(run, language, options, printed):
    version = "__STDC_VERSION__" if language == "c11" else "__cplusplus"
    code = f'#include <stdio.h>\nint main() {{ printf("%ld %d", {version}, N); }}'

    assert (await run(code, language, compilerOptions=options))["stdout"] == printed


@pytest.mark.parametrize("option", ["-o/tmp/a", "-std=c++99", "-Wl,-x", "$(id)", "-E", "-D*"])
async def test_other_options_are_refused(run, option):
    with pytest.raises(InvalidError, match="compilerOptions"):
        await run("int main() {}", "cpp", compilerOptions=[option])


async def test_a_compilers_errors_are_shown_for_a_solution_and_for_a_checker(run):
    checker = {"language": "c", "code": "int main() { absent; }"}

    built = await run("int main() { absent; }", "cpp", cases=[{}])
    checked = await run("print(1)", cases=[{}], checker=checker)

    assert (built["status"], "absent" in built["stderr"]) == ("compile_error", True)
    assert (checked["status"], "absent" in checked["cases"][0]["message"]) == (
        "checker_error",
        True,
    )
