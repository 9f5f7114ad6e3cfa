"""Added languages in a workspace, and an operator's own language, added as the manual says."""

import re
from pathlib import Path

import pytest

from app.sandbox.languages import BUILT_IN
from harness.commands import run_command
from harness.services import Service, as_process, on_chain, program, variables
from tests.workspaces import clients

pytestmark = pytest.mark.timeout(1800)
MANUAL = Path(__file__).parents[2] / "docs/languages.md"


async def test_every_language_runs_and_leaves_nothing_behind(all_languages, tmp_path):
    async with clients.local(all_languages, tmp_path) as workspace:
        for name, language in BUILT_IN.items():
            assert (await workspace.run(language.prints_version, language=name))[0].isdigit(), name
        failed = (await workspace.exec("int main() { absent; }", language="C++")).json()
        left = await workspace.run(
            "cd /mnt/data; pwd -P; find . /tmp -name .build-* -o -name '.exec-*' ! -name '*.sh'"
        )

    assert (failed["status"], failed["exitCode"], left) == ("compile_error", 1, "/sandbox\n")
    assert "absent" in failed["stderr"]


@pytest.fixture
def chosen(isolation):
    """The list that `tollbox setup --languages` writes, put back afterwards."""
    path = isolation.home / "languages"
    before = path.read_text() if path.exists() else ""
    path.write_text("")
    yield
    path.write_text(before)


@pytest.mark.slow
@pytest.mark.usefixtures("chosen")
async def test_the_manuals_language_works_in_paid_calls_in_workspaces_and_in_the_documents(
    chain, tmp_path
):
    steps = r"## Add a language.*?```toml\n(.*?)```.*?\$ tollbox (.*?)\n"
    file, words = re.search(steps, MANUAL.read_text(), re.DOTALL).groups()
    (tmp_path / "tcl.toml").write_text(file)
    service = Service(chain, on_chain(chain, tmp_path / "data", pool_mib=0, languages=""))
    (_, key), code = await service.agent(), "puts [expr {6 * 7}]"

    installed = run_command(words.split(), variables(languages=""), tmp_path, timeout=900)

    assert installed.returncode == 0, installed.stderr
    with as_process(["serve"], service.given, tmp_path / "log", forked=True):
        async with service.http as http:
            ran = (await service.execute(program(code, "TCLSH"), key)).json()
            bought = await http.post("/api/workspaces", json={"tier": "basic"}, headers=key)
            command = {"command": code, "language": "tcl"}
            inside = (await http.post(f"{bought.json()['url']}/exec", json=command)).json()
            health, llms = await http.get("/health.json"), await http.get("/llms.txt")

    assert (ran["output"], ran["omittedFiles"]) == ("42\n", [])
    assert (inside["stdout"], inside["language"]) == ("42\n", "tcl")
    assert f"tcl ({health.json()['languages']['tcl']})" in llms.text


@pytest.mark.slow
@pytest.mark.usefixtures("chosen")
def test_setup_does_not_keep_a_language_that_fails(isolation, tmp_path):
    text = 'name = "typo"\nmain = "a.a"\nprints_version = "1"\nrun = "absent"'
    (tmp_path / "typo.toml").write_text(text)

    done = run_command(["setup", "--languages", "typo.toml"], variables(), tmp_path, timeout=900)

    assert (done.returncode, (isolation.home / "languages").read_text()) == (1, "")
    assert "absent: not found" in done.stderr
