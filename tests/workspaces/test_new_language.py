"""One row in the table of languages is all that a language takes."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.services import Service, as_process, on_chain, program

ROOT = Path(__file__).parents[2]
FIRST_ROW = '        _on_node("javascript"'
AWK = """Language(
    "awk", ("gawk",), "main.awk", cold_boot("awk", "main.awk", "gawk", "-f"),
    'BEGIN { print PROCINFO["version"] }', interpreter=("gawk", "-f"),
),
"""


@pytest.mark.slow
async def test_a_new_row_works_in_paid_calls_in_workspaces_and_in_the_documents(
    chain, isolation, tmp_path
):
    for folder in ("app", "schemas"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    table = tmp_path / "app/sandbox/languages.py"
    table.write_text(table.read_text().replace(FIRST_ROW, AWK + FIRST_ROW))
    launch = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); from app.cli import main; main()"
    service = Service(chain, on_chain(chain, tmp_path / "data", pool_mib=0))
    (_, key), code = await service.agent(), "BEGIN { print 6 * 7 }"

    with as_process(
        ["serve"], service.given, tmp_path / "log", command=[sys.executable, "-c", launch]
    ):
        async with service.http as http:
            ran = (await service.execute(program(code, "GAWK"), key)).json()
            bought = await http.post("/api/workspaces", json={"tier": "basic"}, headers=key)
            command = {"command": code, "language": "awk"}
            inside = (await http.post(f"{bought.json()['url']}/exec", json=command)).json()
            health, llms = await http.get("/health.json"), await http.get("/llms.txt")

    assert (ran["output"], ran["omittedFiles"]) == ("42\n", [])
    assert (inside["stdout"], inside["language"]) == ("42\n", "awk")
    assert f"awk ({health.json()['languages']['awk']})" in llms.text
