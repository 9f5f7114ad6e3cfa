"""Our own code has no use for released names, and they have none for an optional feature."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from app.released import aliases
from tests.support.services import on_chain, variables

ROOT = Path(__file__).parents[2]
OURS = [file for file in (ROOT / "app").rglob("*.py") if "released" not in file.parts]

# It runs in a new process, where no test has used a released name.
SCRIPT = """
import asyncio, sys
import app.cli
from app.server import application, features, wiring
from app.settings import read_settings

def loaded():
    return sorted(name for name in sys.modules if name.startswith("app.released."))

async def start(settings):
    isolation = wiring.isolation(settings, for_strangers=False)
    async with application.open_service(settings, isolation):
        print(loaded())

asyncio.run(start(read_settings()))

# From here on, the optional features are as good as deleted.
features._MODULES.clear()
for name in [*sys.modules, "app.feed", "app.workspaces"]:
    if name.startswith(("app.feed", "app.workspaces")):
        sys.modules[name] = None
from tests.released.manifest import differences, entries, old
print([found for each in entries().items() if (found := differences(*each))])
print(list(old("api.discovery.operations:by_topic")(read_settings())))
"""


@pytest.mark.slow
def test_the_service_loads_only_the_hook_and_the_core_names_need_no_feature(
    chain, isolation, tmp_path
):
    given = variables(**on_chain(chain, tmp_path, pool_mib=0))
    options = {"cwd": ROOT, "env": given, "capture_output": True, "text": True}

    done = subprocess.run([sys.executable, "-c", SCRIPT], check=False, **options)

    assert [line for line in done.stdout.splitlines() if line.startswith("[")] == [
        "['app.released.hook']",
        "[]",
        "['Run code', 'Keys and credit', 'Service']",
    ], done.stderr


def _mentions(file):
    """Each dotted path, attribute and keyword in a file."""
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Import(names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module, names):
                yield module
                yield from (f"{module}.{each.name}" for each in names)
            case ast.Attribute(value, name):
                yield from (f".{name}", f"{ast.unparse(value).rpartition('.')[2]}.{name}")
            case ast.Call(function, _, keywords):
                called = ast.unparse(function).rpartition(".")[2]
                yield from (f"{called}({each.arg}=" for each in keywords)


def _exists(module):
    path = ROOT / "app" / module.replace(".", "/")
    return path.with_suffix(".py").exists() or (path / "__init__.py").exists()


def test_nothing_of_ours_mentions_a_released_name():
    members = [*aliases.MEMBERS, "Database.peek", "Database.change_row"]
    released = {
        *(f"app.{module}" for module in aliases.MODULES if not _exists(module)),
        *(f"app.{name}" for name in aliases.NAMES),
        *(f".{member.rpartition('.')[2]}" for member in members),
    }
    for path, keywords in aliases.KEYWORDS.items():
        called = re.split("[:.]", path.removesuffix(".__init__"))[-1]
        released |= {f"{called}({keyword}=" for keyword in keywords}
    kept = [name for name in aliases.NAMES if _exists(name.rpartition(".")[0])]
    released |= {".".join(name.split(".")[-2:]) for name in kept}

    assert len(OURS) > 100
    assert {(file.name, each) for file in OURS for each in released & {*_mentions(file)}} == set()
