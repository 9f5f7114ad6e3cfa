"""Runs a Python solution, and then calls its function or runs a test.

Standard input starts with a line of JSON that says which. A line that starts with the case's mark
is printed last, and only if all went well.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ASSUMED = (
    "string re typing math collections itertools functools operator heapq bisect copy builtins"
)


def run(source: str, name: str, names: "dict[str, Any]") -> None:
    import linecache

    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec", dont_inherit=True), names)


def find(function: str, names: "dict[str, Any]", assumed: "dict[str, Any]") -> "Any":
    if hasattr(names.get("Solution"), function):
        return getattr(names["Solution"](), function)
    if names.get(function) is assumed.get(function):
        sys.exit(f"The solution has no function {function}, and no Solution with that method.")
    return names[function]


def call(check: "Any", candidate: "Any" = None) -> None:
    """Once for each set of arguments that pytest's `parametrize` gives it."""
    import inspect

    calls: list[dict[str, Any]] = [{}]
    for mark in getattr(check, "pytestmark", ()):
        if mark.name == "parametrize":
            keys, rows = mark.args[:2]
            keys = keys.replace(",", " ").split() if isinstance(keys, str) else keys
            rows = [it.values if hasattr(it, "marks") else it if keys[1:] else [it] for it in rows]
            calls = [each | dict(zip(keys, row, strict=True)) for each in calls for row in rows]
    for given in calls:
        parameters = inspect.signature(check).parameters.values()
        lacking = [it for it in parameters if it.default is it.empty and it.name not in given]
        if len(lacking) > bool(candidate):
            advice = "call it, or name the solution's `function`"
            sys.exit(f"The test never calls {check.__name__}: {advice}.")
        if inspect.iscoroutine(result := check(*[candidate][: len(lacking)], **given)):
            __import__("asyncio").run(result)


def run_uncalled(test: str, names: "dict[str, Any]", candidate: "Any") -> None:
    """A test that only defines its checks would pass any solution."""
    if "def " not in test:
        return
    import ast

    tree, suites = ast.parse(test), []
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in tree.body:
        name = getattr(node, "name", "")
        if isinstance(node, ast.ClassDef) and hasattr(names.get(name), "assertEqual"):
            suites.append(names[name])
        elif name in used or name not in names:
            continue
        elif isinstance(node, ast.ClassDef) and name.startswith("Test"):
            for method in [each for each in dir(names[name]) if each.startswith("test")]:
                checks = names[name]()
                if hasattr(checks, "setup_method"):
                    call(checks.setup_method, method)
                call(getattr(checks, method))
        elif name == "check" or name.startswith("test"):
            call(names[name], candidate if name == "check" else None)
    if suites:
        import unittest

        suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromTestCase, suites))
        if not unittest.TextTestRunner().run(suite).wasSuccessful():
            sys.exit(1)


def as_list(value: "Any") -> object:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def judge(solution: str, function: str) -> None:
    import json
    import os

    header = b""
    while not header.endswith(b"\n"):
        piece = os.read(0, 2**20) or sys.exit("The case is missing.")
        header += piece[: piece.find(b"\n") + 1 or None]
    os.lseek(0, len(header), os.SEEK_SET)
    case, stdout, dumps, pid = json.loads(header), os.dup(1), json.dumps, os.getpid()
    module = sys.modules["solution"] = type(sys)("solution")
    names = vars(module)
    for name in ASSUMED.split() if function else ():
        exec(f"from {name} import *", names)
    for name in ASSUMED.split() if function else ():
        # In place of a function of that name, unless the solution calls it, as in `bisect(a, 1)`.
        if name not in names or f"{name}." in solution:
            exec(f"import {name}", names)
    if function:
        exec("import json, random, sys; sys.setrecursionlimit(10**6)", names)
    if function and "Sorted" in solution:
        exec("from sortedcontainers import SortedDict, SortedList, SortedSet", names)
    assumed, returned = dict(names), None
    run(solution, "solution.py", names)
    if "test" in case:
        names["__name__"], sys.modules["__main__"] = "__main__", module
        candidate = find(function, names, assumed) if function else None
        if "unittest" in case["test"]:  # Its exit would come before the test's end.
            exec("import unittest; unittest.main = lambda *_, **__: None", {})
        run(case["test"], "test.py", names)
        run_uncalled(case["test"], names, candidate)
    else:
        returned = find(function, names, assumed)(*case["arguments"])
    value = dumps(returned, allow_nan=False, default=as_list)
    if not sys.stdout.closed:
        sys.stdout.flush()
    if os.getpid() == pid:
        with open(stdout, "w") as file:
            file.write(f"{case['mark']}{value}\n")


def main(solution: str, function: str) -> None:
    try:
        judge(solution, function)
    except Exception as error:
        import traceback

        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
