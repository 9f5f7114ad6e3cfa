"""A program ends in the same way as a paid call, a case, a command, a cell and a job."""

import msgspec
import pytest

from tests.support.runs import running_on

SECONDS = {"timeout": 0.5}


@pytest.fixture(scope="module")
async def run(isolation):
    async with running_on(isolation, pool_mib=0) as run:
        yield run


def writing(content):
    return f"import os; os.makedirs('out', exist_ok=True); open('out/a', 'wb').write({content!r})"


@pytest.mark.parametrize(
    ("code", "status", "has_hint", "encodings"),
    [
        (writing("ž\n".encode()), "ok", False, ["utf-8"]),
        (writing("\ufffd".encode()), "ok", False, ["utf-8"]),
        (writing(b"\xff"), "ok", False, ["base64"]),
        (writing(b"\0"), "ok", False, ["base64"]),
        ("import not_installed", "error", True, []),
        ("import os; os.kill(os.getpid(), 11)", "error", True, []),
        ("import os; os.kill(os.getpid(), 9)", "error", False, []),
        ("import time; time.sleep(600)", "timeout", False, []),
        ("print('a' * 5_000_000)", "output_limit", False, []),
        ("x = b'a' * 600_000_000", "memory_limit", False, []),
    ],
)
async def test_every_way_to_run_gives_the_same_status_hint_and_files(
    run, local, code, status, has_hint, encodings
):
    seconds = SECONDS.get(status, 60)
    fields = {"language": "python", "timeoutSecs": seconds}
    code += "\nprint()"  # A script that prints nothing is told of notebook mode.

    paid = msgspec.to_builtins(await run(code, **fields))
    case = await run(code, cases=[{}], caseTimeoutSecs=seconds, timeoutSecs=seconds)
    cell = await local.cell(code, **fields)
    command = (await local.exec(code, **fields)).json()
    job = await local.read(await local.start(code, **fields), waitSecs=60, limit=0)

    # A job has no limit on its output.
    limited = [paid, case, cell, command, *([] if status == "output_limit" else [job])]
    # What to do about a package, which comes after the cause, is another thing in a workspace.
    causes = {(each["status"], each.get("hint", "").partition(". ")[0]) for each in limited}
    assert [each[0] for each in causes] == [status]
    assert ("hint" in paid) == has_hint
    assert cell["files"] == paid["files"]
    assert [file["encoding"] for file in paid["files"]] == encodings
