"""`tollbox run --cases`: reads a folder or a file of test cases, and prints their verdicts."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from tollbox.cli.console import printable
from tollbox.cli.files import text_of

# A word of a file's path that says which half of a case it is. The rest of the path is its name.
_HALF = re.compile(
    r"(?<![a-z])(?:(?P<input>(?:std)?in|inp|inputs?|i(?=\.\d))"
    r"|(?:std)?out|outputs?|ans|answers?|exp|expected|o(?=\.\d)|(?<=\.)(?:a|ok|sol|res)$)(?![a-z])",
    re.IGNORECASE,
)
_ERROR = re.compile(
    r"^(?:[\w.]*(?:Error|Exception)\b|panic:|thread '|terminate called).*", re.MULTILINE
)
# By exit code, in the sandbox's Linux.
_SIGNALS = {132: "illegal instruction", 134: "aborted", 135: "bus error", 136: "arithmetic error"}
_SIGNALS |= {137: "killed", 139: "segmentation fault"}
_NOT_CASES = {".h", ".pyc", ".md", ".pdf", ".png", ".yaml", ".desc", ".hint"}


class CaseFiles(NamedTuple):
    input: Path
    answer: Path


def find_cases(folder: Path, source_extensions: Collection[str]) -> dict[str, CaseFiles]:
    """By name, with numbers in their order. Refuses a folder in which a case may go unchecked."""
    inputs, answers, others = _halves_in(folder, {*_NOT_CASES, *source_extensions})
    stems = Counter(path.with_suffix("") for path in others)
    for name, path in inputs.items():
        if name not in answers:
            raise _refusal(f"{path} has no answer: name the two like 1.in and 1.out")
    for name, path in answers.items():
        if name not in inputs:
            raise _refusal(f"{path} has no input: name the two like 1.in and 1.out")
    for path in others:
        if re.search(r"\d", str(path.relative_to(folder))) or stems[path.with_suffix("")] > 1:
            raise _refusal(f"{path} may be part of a case: name it like 1.in or 1.out, or move it")
    if not inputs:
        raise _refusal(f"{folder} has no cases, such as 1.in and 1.out")
    names = sorted(inputs, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    return {name: CaseFiles(inputs[name], answers[name]) for name in names}


def read_case(files: CaseFiles, *, is_exact: bool) -> dict[str, str]:
    stdin, answer = (text_of(each.read_bytes(), each, keep_line_ends=is_exact) for each in files)
    return {"stdin": stdin, "expectedOutput": answer}


def read_cases(file: Path) -> dict[str, Any]:
    """By number, from a JSON list, or a file with one case on each line. The server checks them."""
    text = text_of(file.read_bytes(), file).strip()
    lines = ",\n".join(filter(str.strip, text.split("\n")))
    try:
        cases = json.loads(text if text.startswith("[") else f"[{lines}]")
    except (ValueError, RecursionError) as error:
        raise _refusal(
            f"{file} must be a JSON list of cases, or have one a line: {error}"
        ) from None
    if not cases:
        raise _refusal(f"{file} has no cases")
    return {str(number): case for number, case in enumerate(cases, 1)}


def _halves_in(
    folder: Path, aside: set[str]
) -> tuple[dict[str, Path], dict[str, Path], list[Path]]:
    """The inputs and the answers by name, and the files that are neither."""
    inputs: dict[str, Path] = {}
    answers: dict[str, Path] = {}
    others = []
    words = {
        path: list(_HALF.finditer(str(path.relative_to(folder)))) for path in _files_in(folder)
    }
    # A file with no such word comes last. It is an input if it has an answer, as `01` has `01.a`.
    for path in sorted(words, key=lambda each: not words[each]):
        name = re.sub(r"(?i)\.(txt|dat)$", "", _HALF.sub("", str(path.relative_to(folder))))
        name = re.sub(r"([-_./ ])[-_./ ]+", r"\1", name).strip("-_./ ").lower() or "case"
        half = answers if words[path] and not words[path][-1]["input"] else inputs
        if not words[path] and (name in inputs or name not in answers):
            others.append(path)
        elif (other := half.setdefault(name, path)) != path:
            raise _refusal(f"{other} and {path} are for the same case: keep one")
    for half, other_half in ((inputs, answers), (answers, inputs)):
        for name in half.keys() - other_half.keys():
            if half[name].suffix.lower() in aside:  # A solution or a statement.
                del half[name]
    return inputs, answers, [path for path in others if path.suffix.lower() not in aside]


def _files_in(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, it follows links and fails on a folder that it cannot read."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from _files_in(path) if path.is_dir() else [path]


def _refusal(message: str) -> click.ClickException:
    return click.ClickException(printable(message))


def table(names: list[str], cases: list[dict[str, Any]]) -> str:
    width = max(map(len, ["case", *names]))
    lines = [f"{'case':<{width}}  {'verdict':<12}  {'ms':>8}"]
    for name, case in zip(names, cases, strict=True):
        is_wrong = case["status"] == "ok" and not case["passed"]
        verdict = "passed" if case["passed"] else "wrong answer" if is_wrong else case["status"]
        answer = json.dumps(case["returned"]) if "returned" in case else _last_line(case["stdout"])
        cause = _last_line(case.get("message", "")) or (answer if is_wrong else _cause(case))
        said = "" if case["passed"] else cause
        last = printable(said[:60])
        line = f"{printable(name):<{width}}  {verdict:<12}  {case['executionTime']:>8.1f}  {last}"
        lines.append(line.rstrip())
    return "\n".join(lines)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _cause(case: dict[str, Any]) -> str:
    """Most runtimes print a stack, or their version, after the error."""
    errors: list[str] = _ERROR.findall(case["stderr"])
    if errors or case["status"] != "error":
        return errors[-1] if errors else _last_line(case["stderr"])
    code = case["exitCode"]
    return _SIGNALS.get(code) or _last_line(case["stderr"]) or f"exit code {code}"
