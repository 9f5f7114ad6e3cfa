"""Whole jobs, paid for, on the smallest tier."""

import base64

import pytest

from harness.services import program


@pytest.mark.slow
async def test_a_large_csv_is_summarised_and_comes_back_as_a_chart(service):
    rows = "".join(f"{n:07},region-{n % 4},{n % 4 + 1}.50\n" for n in range(240_000))
    assert len(rows) > 5_000_000
    code = """
import pandas as pd
import matplotlib.pyplot as plt
totals = pd.read_csv("sales.csv").groupby("region").amount.sum()
print(totals.tolist())
totals.plot.bar(title="Sales")
plt.show()
"""
    files = [{"path": "sales.csv", "content": f"id,region,amount\n{rows}"}]

    result = (await service.execute(program(code, files=files), service.wallet().pay())).json()

    assert result["output"] == "[90000.0, 150000.0, 210000.0, 270000.0]\n"
    [chart] = result["files"]
    assert base64.b64decode(chart["content"]).startswith(b"\x89PNG")
    assert result["omittedFiles"] == []


async def test_a_packages_tests_report_their_one_failure_with_its_line(service):
    package = {
        "calc/__init__.py": "def add(a, b):\n    return a + b\n",
        "tests/test_calc.py": "from calc import add\n\n"
        "def test_right():\n    assert add(1, 1) == 2\n\n"
        "def test_wrong():\n    assert add(2, 2) == 5\n",
        "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.']\n",
    }
    files = [{"path": path, "content": content} for path, content in package.items()]

    reply = await service.execute(program("pytest -q", "bash", files=files), service.wallet().pay())

    result = reply.json()
    assert (result["status"], result["exitCode"], result["omittedFiles"]) == ("error", 1, [])
    assert "tests/test_calc.py:7: AssertionError" in result["stdout"]
    assert "1 failed, 1 passed" in result["stdout"]
