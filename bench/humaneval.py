"""Runs HumanEval and HumanEval-X through the paid API and on the plain toolchains.

    python -m bench.humaneval FOLDER [LANGUAGE...]

FOLDER holds the suites' .jsonl.gz files. Any difference in a verdict makes the exit code 1.
"""

import argparse
import asyncio
import gzip
import json
import re
import sys
from pathlib import Path

import uvloop

from bench.paid import paid_service
from harness.plain import run_plainly
from harness.services import program
from harness.wallets import PRICE

SUITES = {
    "python": "HumanEval.jsonl.gz",
    "javascript": "humaneval_js.jsonl.gz",
    **{language: f"humaneval_{language}.jsonl.gz" for language in ("cpp", "java", "go")},
}
AT_ONCE = 2
# Go's tasks are tests for testify, which is not installed, and use only its Equal.
GO_MAIN = """
type checker struct{}
var assert checker
func (c checker) New(*testing.T) checker { return c }
func (checker) Equal(wanted, got any, _ ...any) {
    if !reflect.DeepEqual(wanted, got) { panic("not equal") }
}
func main() { %s(nil) }
"""


def source(task, language):
    code = f"{task['prompt']}{task['canonical_solution']}\n{task['test']}\n"
    if language == "python":
        return f"{code}check({task['entry_point']})\n"
    if language == "go":
        imports = {"reflect", *re.findall(r'"([a-z0-9/]+)"', task["test_setup"] + task["import"])}
        head = "package main\n" + "".join(f'import "{name}"\n' for name in sorted(imports))
        test = re.search(r"func (Test\w+)", task["test"])[1]
        return head + code.replace(task["import"], "", 1) + GO_MAIN % test
    return code


def read_tasks(file, language):
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        tasks = map(json.loads, filter(str.strip, lines))
        return {task["task_id"]: source(task, language) for task in tasks}


def passed(result):
    # A failed console.assert only prints.
    return result["exitCode"] == 0 and "Assertion failed" not in result["stderr"]


async def compare(service, language, tasks):
    """Prints the suite's figures, and returns how many verdicts differ."""
    wallet, turns = service.wallet(len(tasks) * PRICE), asyncio.Semaphore(AT_ONCE)

    async def both(code):
        async with turns:
            reply = await service.execute(program(code, language), wallet.pay())
            plain = await asyncio.to_thread(run_plainly, code, language)
        return {name: reply.raise_for_status().json()[name] for name in plain}, plain

    results = dict(zip(tasks, await asyncio.gather(*map(both, tasks.values())), strict=True))
    failed = [name for name, (boxed, _) in results.items() if not passed(boxed)]
    different = {name: pair for name, pair in results.items() if pair[0] != pair[1]}
    verdicts = sum(passed(boxed) != passed(plain) for boxed, plain in different.values())
    print(
        f"{language}: of {len(tasks)}, {len(tasks) - len(failed)} pass through the API and "
        f"{sum(passed(plain) for _, plain in results.values())} plainly; {verdicts} differ in "
        f"their verdict, and {len(different)} in their output or exit code. "
        f"Failed: {', '.join(failed) or 'none'}"
    )
    for name, (boxed, plain) in different.items():
        print(f"{name}\n  API:   {boxed!s:.500}\n  plain: {plain!s:.500}")
    return verdicts


async def main(folder, languages):
    suites = {name: read_tasks(folder / SUITES[name], name) for name in languages}
    async with paid_service(languages) as service:
        differences = [await compare(service, *suite) for suite in suites.items()]
    return any(differences)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help=f"holds {', '.join(SUITES.values())}")
    parser.add_argument("languages", nargs="*", help=f"some of {', '.join(SUITES)}; default: all")
    given = parser.parse_args()
    sys.exit(uvloop.run(main(given.folder, given.languages or list(SUITES))))
