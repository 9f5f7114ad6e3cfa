"""The client needs nothing of the server, and loads only what a call uses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tollbox
from app.cli import main
from app.executions.language_list import describe
from app.sandbox.languages import LANGUAGES
from app.settings import PREFIX, Settings
from harness.services import api_key, variables
from tests.client.threads import in_thread
from tollbox import credentials
from tollbox.cli.files import save
from tollbox.cli.uploads import program_fields

ROOT = Path(__file__).parents[2]
SIGNING = {"eth_abi", "eth_account", "eth_keys", "eth_utils"}
BY_KEY = """
import logging
from tollbox import *
from tollbox.cli import main

assert Client().run("print(6 * 7)").output == "42\\n"
main(["key", "balance"], standalone_mode=False)
try:
    main(["run", "app.py"])
except SystemExit as ended:
    assert ended.code == 0
assert not logging.root.handlers and logging.root.level == logging.WARNING
"""


def loaded_by(code, folder, **settings):
    """The modules of a new interpreter that has the client, and `folder`, to import from."""
    code += "\nimport json, sys; print(json.dumps(list(sys.modules)))"
    given = variables(**settings) | {"PYTHONPATH": str(ROOT / "client")}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=given)
    return set(json.loads(printed.splitlines()[-1]))


@pytest.fixture
async def key(service):
    return api_key((await service.agent())[1])


@in_thread
def test_a_call_by_key_loads_no_signer_no_logging_and_no_app(service, key, tmp_path):
    (tmp_path / "app.py").write_text("print('a project of its own')")

    loaded = loaded_by(BY_KEY, tmp_path, url=service.url, api_key=key, wallet_key="5a" * 32)

    assert loaded.isdisjoint({*SIGNING, "app", "mcp", "structlog", "uvloop"})


@pytest.mark.parametrize("package", ["tollbox", "app"])
def test_the_help_loads_no_command(package):
    code = f"from {package}.cli import main; main(['--help'], standalone_mode=False)"

    assert loaded_by(code, ROOT).isdisjoint({*SIGNING, "httpx", "msgspec", "asyncio"})


def test_every_listed_command_and_public_name_exists():
    assert [each.load().name for each in main.commands.values()] == list(main.commands)
    assert [getattr(tollbox, name).__name__ for name in tollbox.__all__] == tollbox.__all__


def test_no_setting_of_a_server_is_taken_for_a_misspelling(monkeypatch):
    names = (PREFIX + name.upper() for name in Settings.__struct_encode_fields__)
    monkeypatch.setattr(os, "environ", dict.fromkeys(names, "1"))

    credentials.check_spelling()


@pytest.mark.parametrize("name", ["../a", "out/../../a", "{folder}/a", "", ".", "a\0"])
def test_a_returned_file_is_saved_nowhere_else(tmp_path, name):
    file = {"path": name.format(folder=tmp_path), "content": "", "encoding": "utf-8"}

    save({"files": [file], "omittedFiles": []}, tmp_path / "one/out", {})

    assert list(tmp_path.iterdir()) == []


def test_a_compiler_gets_each_source_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path("src")).mkdir()
    for name in ("sum.c", "add.c", "a.txt"):
        (folder / name).write_text(name)
    listed = describe(LANGUAGES)

    sent = program_fields(
        folder / "sum.c", [folder], [], listed.of_extension(".c"), listed, is_notebook=False
    )

    assert {each["path"] for each in sent["files"]} == {"add.c", "a.txt", "src/a.txt"}
