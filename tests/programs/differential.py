"""The programs in cases/, as a request's fields and the exit code that each must have."""

import tomllib
from pathlib import Path

import pytest


def cases(*languages):
    for language in languages:
        text = (Path(__file__).parent / "cases" / f"{language}.toml").read_text()
        for name, case in tomllib.loads(text).items():
            exit_code, files = case.pop("exit", 0), case.get("files", {}).items()
            case["files"] = [{"path": path, "content": content} for path, content in files]
            yield pytest.param(case | {"language": language}, exit_code, id=f"{language}-{name}")
