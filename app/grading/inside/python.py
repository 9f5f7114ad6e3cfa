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


def run_uncalled(test: str, names: "dict[str, Any]", candidate: "Any") -> None:
    """A test that only defines its checks would pass any solution."""
    import re

    for name in re.findall(r"^def (check|test\w*)\(", test, re.MULTILINE):
        if len(re.findall(rf"\b{name}\b", test)) == 1:
            if names[name].__code__.co_argcount and not (name == "check" and candidate):
                sys.exit(
                    f"The test never calls {name}: call it, or name the solution's `function`."
                )
            names[name](*[candidate][: names[name].__code__.co_argcount])
    if "TestCase" in test:
        import unittest

        suite = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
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
        exec(f"import {name}; from {name} import *", names)
    if function:
        exec("import json, random, sys; sys.setrecursionlimit(10**6)", names)
    if function and "Sorted" in solution:
        exec("from sortedcontainers import SortedDict, SortedList, SortedSet", names)
    assumed, returned = dict(names), None
    run(solution, "solution.py", names)
    if "test" in case:
        names["__name__"], sys.modules["__main__"] = "__main__", module
        candidate = find(function, names, assumed) if function else None
        # Its exit would come before the test's end. The test's classes are run afterwards.
        run(case["test"].replace("unittest.main(", "(lambda *_, **__: 0)("), "test.py", names)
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
