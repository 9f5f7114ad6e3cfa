"""The landing page's examples run as they are shown."""

import asyncio
import html
import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support import npm
from tests.support.wallets import PRICE


async def snippet(service, name):
    page = (await service.http.get("/")).text
    return html.unescape(re.search(f'<pre id="{name}"[^>]*>(.*?)</pre>', page, re.DOTALL)[1])


async def printed(command, **variables):
    options = {"env": os.environ | variables, "capture_output": True, "text": True}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def pays_and_prints_the_answer(service, command):
    wallet, before = service.wallet(), service.revenue()
    output = await printed(command, TOLLBOX_WALLET_KEY=wallet.account.key.to_0x_hex())
    assert (output.strip(), service.revenue() - before) == ("42", PRICE)


async def test_curl(service):
    _, key = await service.agent()
    command = ["sh", "-c", await snippet(service, "curl")]
    output = await printed(command, TOLLBOX_API_KEY=key["Authorization"].split()[1])
    assert json.loads(output)["output"] == "42\n"


async def test_python(service):
    await pays_and_prints_the_answer(
        service, [sys.executable, "-c", await snippet(service, "python")]
    )


@pytest.mark.slow
async def test_javascript(service, tmp_path):
    (tmp_path / "node_modules").symlink_to(npm.node_modules())
    (tmp_path / "run.mjs").write_text(await snippet(service, "javascript"))
    await pays_and_prints_the_answer(service, [npm.node(), tmp_path / "run.mjs"])


async def test_the_request_given_to_zero_buys_a_run(service):
    """Zero's own client is not run."""
    words = shlex.split((await snippet(service, "zero")).replace("\\\n", ""), comments=True)
    assert words[:2] == ["zero", "fetch"]
    body = words[words.index("-d") + 1]
    reply = await service.http.post(words[2], content=body, headers=service.wallet().pay())
    assert reply.json()["output"] == "42\n"
