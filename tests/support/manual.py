"""The Python, JavaScript and shell snippets of README.md and docs/, and a way to run them."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import npm
from harness.services import variables
from tests.support.features import MENTIONS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPENING = ROOT / "docs/README.md"
TOOL_LOOPS = ROOT / "docs/tool-loop.md"
_RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-eo", "pipefail", "-c"]}
_SNIPPET = re.compile(r"^```(python|sh|js)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    """Two pages are called README."""
    return "opening" if page == OPENING else page.stem


def section(page, heading):
    return page.read_text().split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def blocks(text, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)


def _feature_used_by(code):
    return next((name for name, pattern in MENTIONS.items() if re.search(pattern, code)), None)


def snippets(feature=None):
    """Parameters (language, code) for those that use this optional feature, or that use none."""
    found = [
        pytest.param(language, code, id=f"{name_of(page)}-{number}")
        for page in PAGES
        for number, (language, code) in enumerate(_SNIPPET.findall(page.read_text()))
        if _feature_used_by(code) == feature and page != TOOL_LOOPS
    ]
    assert found, f"No snippet uses {feature}."
    return found


def grading_recipe():
    return blocks(section(ROOT / "docs/agents.md", "Many calls at once"), "python")[0]


async def run_snippet(language, code, url, folder, **settings):
    """Runs it against the server at `url`. It must succeed, and print something but no error."""
    code = code.replace("http://localhost:3000", url).replace("localhost:3000", url[7:])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if language in ("js", "ts"):
        (folder / "node_modules").symlink_to(npm.node_modules())
    kind = "module-typescript" if language == "ts" else "module"
    runner = _RUNNERS.get(language) or [npm.node(), f"--input-type={kind}", "--eval"]
    done = await asyncio.to_thread(
        subprocess.run,
        [*runner, code],
        env=variables(url=url, **settings) | {"PATH": path, "no_proxy": "localhost,127.0.0.1"},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.strip()
    assert not re.search(r'"success": ?false|"error":', done.stdout)
    return done
