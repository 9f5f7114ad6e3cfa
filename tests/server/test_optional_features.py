"""A feature's folder and its lines in app/server/features.py can be deleted."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.services import Service, as_process, on_chain, program, variables
from tests.support.features import DOCUMENTS, FEATURES, MENTIONS
from tests.support.pages import read

ROOT = Path(__file__).parents[2]
# Quick, and between them they call every JSON route and read every document.
REPRESENTATIVE = ["tests/site/test_discovery.py", "tests/site/test_openapi.py"]


def copy_without(feature, folder):
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    shutil.rmtree(folder / "app" / feature)
    shutil.rmtree(folder / "tests" / feature)
    if feature == "workspaces":
        shutil.rmtree(folder / "app/compat/e2b")
    wiring = folder / "app/server/features.py"
    wiring.write_text(re.sub(f".*{feature}.*\n", "", wiring.read_text()))


def python(*words, env=None):
    return subprocess.run(
        [sys.executable, *words], env=env, capture_output=True, text=True, check=False
    )


def test_only_a_features_own_tests_import_it():
    for file in (ROOT / "tests").rglob("*.py"):
        folder = file.relative_to(ROOT / "tests").parts[0]
        imported = re.findall(r"^\s*(?:from|import) (?:app|tests)\.(\w+)", file.read_text(), re.M)
        assert set(imported) & set(MENTIONS) <= {folder}, file


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("feature", FEATURES)
async def test_the_rest_works_with_a_feature_deleted(feature, chain, tmp_path, monkeypatch):
    project, others = tmp_path / "project", [name for name in FEATURES if name != feature]
    copy_without(feature, project)
    monkeypatch.chdir(project)  # So that `python -m` finds the copy before the installed package.
    assert "ModuleNotFoundError" in python("-c", f"import app.{feature}").stderr

    service = Service(chain, on_chain(chain, tmp_path / "data", pool_mib=32))
    with as_process(["serve"], service.given, tmp_path / "log"):
        async with service.http:
            sold = await service.execute(program("print(1)"), service.wallet().pay())
            shown = {path: await read(service, path) for path in ("/health.json", *DOCUMENTS)}
    doctor = python("-m", "app.cli", "doctor", env=variables(**service.given))

    assert (sold.json()["output"], service.revenue()) == ("1\n", 20_000)
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    for where, text in (shown | {"doctor": doctor.stdout}).items():
        assert re.findall(rf"{MENTIONS[feature]}|\b{feature}\b", text) == [], where
    for name in others:
        for path in ("/", "/llms.txt", "/openapi.json"):
            assert re.search(MENTIONS[name], shown[path]), (name, path)

    collected = python("-m", "pytest", "--collect-only", "-q", "-m", "")
    assert collected.returncode == 0, collected.stdout[-5000:]
    of_others = [f"tests/{name}/test_declarations.py" for name in others]
    tested = python("-m", "pytest", "-q", *REPRESENTATIVE, *of_others)
    assert tested.returncode == 0, tested.stdout[-5000:]
