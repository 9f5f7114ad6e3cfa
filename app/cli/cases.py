"""`tollbox run --cases`: reads a folder of test cases, and prints their verdicts."""

import re
from pathlib import Path
from typing import Any

import click

from app.cli.console import printable
from app.cli.files import text_of


def read_cases(folder: Path) -> dict[str, dict[str, str]]:
    """By name, with numbers in their order. A case has NAME.in, NAME.out (or .ans) or both."""
    fields = {".in": "stdin", ".out": "expectedOutput", ".ans": "expectedOutput"}
    cases: dict[str, dict[str, str]] = {}
    for path in sorted(
        folder.iterdir(), key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(20), each.stem)
    ):
        if path.suffix.lower() in fields and path.is_file():
            try:
                cases.setdefault(path.stem, {})[fields[path.suffix.lower()]] = text_of(
                    path.read_bytes()
                )
            except UnicodeDecodeError:
                raise click.ClickException(f"{path} must be saved as UTF-8") from None
    if not cases:
        raise click.UsageError(f"{folder} has no *.in or *.out files.")
    return cases


def table(given: dict[str, dict[str, str]], cases: list[dict[str, Any]]) -> str:
    width = max(map(len, ["case", *given]))
    lines = [f"{'case':<{width}}  {'verdict':<12}  {'ms':>8}"]
    for name, case in zip(given, cases, strict=True):
        is_wrong = case["status"] == "ok" and not case["passed"]
        verdict = "passed" if case["passed"] else "wrong answer" if is_wrong else case["status"]
        note = "" if "expectedOutput" in given[name] else "(no .out file to compare with)"
        said = note if case["passed"] else case["stdout" if is_wrong else "stderr"]
        last = printable(said.strip().rpartition("\n")[2][:60])
        line = f"{printable(name):<{width}}  {verdict:<12}  {case['executionTime']:>8.1f}  {last}"
        lines.append(line.rstrip())
    return "\n".join(lines)
