"""/exec with a `session`, and /exec/sessions."""

import asyncio
import base64
import re

import pytest

from app.sandbox.tiers import TIERS
from app.workspaces import interpreter
from tests.support.messages import names
from tests.workspaces import clients

COLLECT = "require('vm').runInNewContext('gc')()"


def brief(answer):
    return answer["status"], answer["stdout"]


async def test_a_session_keeps_variables_and_prints_the_last_expression(each_workspace):
    first = await each_workspace.cell("x = 20; print('set')")
    second = await each_workspace.cell(
        "```python\r\nimport asyncio\r\nawait asyncio.sleep(0, x + 22)\r\n```"
    )

    assert brief(first) == ("ok", "set\n")
    assert second == {
        **{"stdout": "42\n", "stderr": "", "exitCode": 0, "language": "py", "status": "ok"},
        **{"session": "main", "exception": None, "stateLost": False},
        **{"files": [], "omittedFiles": []},
    }


@pytest.mark.parametrize(
    ("code", "name", "message", "exit_code"),
    [
        ("kept = 1\n{}['key']", "KeyError", "'key'", 1),
        ("kept = 1; raise OSError('\\udc80')", "OSError", "?", 1),
        ("kept = 1; input()", "EOFError", "EOF when reading a line", 1),
        ("kept = 1; raise SystemExit(3)", "SystemExit", "3", 3),
    ],
)
async def test_an_exception_is_described_and_costs_no_state(local, code, name, message, exit_code):
    answer = await local.cell(code)

    assert (answer["status"], answer["exitCode"]) == ("error", exit_code)
    assert (answer["exception"]["name"], answer["exception"]["message"]) == (name, message)
    assert name == "SystemExit" or "Cell In[" in answer["exception"]["traceback"]
    assert brief(await local.cell("kept")) == ("ok", "1\n")


async def test_a_cell_returns_what_it_wrote_in_out_and_no_more(local):
    await local.put("out/old.txt", "old")
    write = "open('out/t.csv', 'w').write('a,b'); open('out/big', 'w').truncate(17 << 20)"

    drawn = await local.cell(f"import matplotlib.pyplot as plt; plt.plot([1]); {write};")
    after = await local.cell("1")

    table, figure = drawn["files"]
    assert table == {"path": "out/t.csv", "content": "a,b", "encoding": "utf-8"}
    assert figure["path"] == "out/figure-1.png"
    assert base64.b64decode(figure["content"]).startswith(b"\x89PNG")
    assert drawn["omittedFiles"] == [
        {"path": "out/big", "reason": "over the limit of 16 MiB for all files"}
    ]
    assert after["files"] == []


async def test_a_figure_that_cannot_be_drawn_fails_only_its_own_cell(local):
    drawn = await local.cell(r"import matplotlib.pyplot as plt; plt.title(r'$\bad$');")

    assert (drawn["exception"]["name"], "Unknown symbol" in drawn["stderr"]) == ("ValueError", True)
    assert brief(await local.cell("1")) == ("ok", "1\n")


async def test_a_cells_forked_child_takes_no_later_cells(local):
    code = "import os, sys\nif not os.fork(): sys.exit(3)\nos.waitstatus_to_exitcode(os.wait()[1])"

    assert brief(await local.cell(code, timeoutSecs=10)) == ("ok", "3\n")


async def test_cwd_and_env_stay_and_modules_come_from_the_cwd(local):
    await local.put("project/mine.py", "n = 7")
    await local.put("code.py", "raise SystemExit('Not for IPython to import.')")
    await local.ask("DELETE", "/exec/sessions/main")

    await local.cell("import mine, os", cwd="project", env={"WHO": "me"})
    shown = await local.cell("print(mine.n, os.environ['WHO'], os.getcwd()); os.chdir('..')")

    assert shown["stdout"] == "7 me /sandbox/project\n"


@pytest.mark.parametrize(
    ("language", "cells"),
    [
        ("py", ["while True: pass", "await go.wait(); n = 0"]),
        ("js", ["while (true);", "await null; while (true);", "await new Promise(() => {})"]),
        ("js", ["await new Promise(() => setTimeout(() => { while (true); }))"]),
    ],
)
async def test_a_timeout_interrupts_the_cell_and_keeps_the_state(each_workspace, language, cells):
    session = "main" if language == "py" else "node"
    first = "import asyncio; go = asyncio.Event(); n = 42" if language == "py" else "n = 42"
    await each_workspace.cell(first, session, language=language)

    for code in cells:
        answer = await each_workspace.cell(code, session, timeoutSecs=0.3)
        assert (answer["status"], answer["stateLost"]) == ("timeout", False), answer
        assert "0.3 s" in answer["stderr"]
        assert answer["exception"]["name"] in ("KeyboardInterrupt", "Interrupted")

    last = "go.set(); await asyncio.sleep(0.1); n" if language == "py" else "n"
    assert brief(await each_workspace.cell(last, session)) == ("ok", "42\n")


@pytest.mark.parametrize(
    ("session", "language", "pid", "code"),
    [
        ("main", "py", "import os; os.getpid()", "while True: pass"),
        ("node", "js", "process.pid", "require('child_process').execSync('sleep 60')"),
    ],
)
async def test_an_interrupt_that_comes_before_the_cell_has_begun_costs_no_state(
    local, session, language, pid, code
):
    await local.ask("DELETE", f"/exec/sessions/{session}")
    pid = int((await local.cell(f"n = 42; {pid}", session, language=language))["stdout"])
    await local.run(f"kill -STOP {pid}; (sleep 1; kill -CONT {pid}) &")

    answer = await local.cell(code, session, timeoutSecs=0.1)

    assert (answer["status"], answer["stateLost"]) == ("timeout", False), answer
    assert brief(await local.cell("n", session)) == ("ok", "42\n")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("js", "await new Promise(() => {})"),
        ("js", "await null; while (true);"),
        ("js", "for (const _ of [1, 2]) require('child_process').spawnSync('sleep', ['60'])"),
        ("py", "try: await asyncio.sleep(60)\nfinally: await asyncio.sleep(60)"),
        ("py", "try: await asyncio.sleep(60)\nfinally: time.sleep(60)"),
    ],
)
async def test_the_state_outlasts_an_interrupt_and_a_garbage_collection(
    local, monkeypatch, language, code
):
    monkeypatch.setattr(interpreter, "REPEAT_SECONDS", 0.6)
    first, collect = {
        "py": ("import asyncio, gc, time", "gc.collect()"),
        "js": ("require('v8').setFlagsFromString('--expose-gc')", COLLECT),
    }[language]
    await local.cell(f"{first}; n = 42", "brief", language=language)

    answer = await local.cell(code, "brief", timeoutSecs=0.3)
    after = await local.cell(f"{collect}; n", "brief")
    await local.ask("DELETE", "/exec/sessions/brief")

    assert (answer["status"], answer["stateLost"]) == ("timeout", False), answer
    assert brief(after) == ("ok", "42\n"), after


async def test_a_garbage_collection_does_not_end_a_cell_that_awaits(local):
    await local.cell("require('v8').setFlagsFromString('--expose-gc')", "node", language="js")
    code = f"setTimeout(() => {{ {COLLECT}; console.log('done') }}); await new Promise(() => {{}})"
    job = await local.start(code, session="node")
    await local.read_until(job, "done")

    killed = (await local.ask("DELETE", job)).json()

    assert (killed["status"], killed["stateLost"]) == ("killed", False)


async def test_an_interrupt_is_repeated_until_the_cell_ends_and_no_longer(local, monkeypatch):
    monkeypatch.setattr(interpreter, "REPEAT_SECONDS", 0.5)
    catches = "try: print('began'); time.sleep(60)\nexcept KeyboardInterrupt: time.sleep(60)"
    job = await local.start(f"import time\n{catches}", session="main")
    await local.read_until(job, "began")

    killed = (await local.ask("DELETE", job)).json()

    assert (killed["status"], killed["stateLost"]) == ("killed", False)
    assert brief(await local.cell("time.sleep(1)")) == ("ok", "")


@pytest.mark.parametrize(
    ("session", "language", "code"),
    [
        ("main", "py", "n = 42\nwhile True: print('a' * 9999)"),
        ("node", "js", "n = 42; while (true) console.log('a'.repeat(9999))"),
    ],
)
async def test_too_much_output_interrupts_the_cell_and_keeps_the_state(
    local, session, language, code
):
    answer = await local.cell(code, session, language=language)

    assert (answer["status"], len(answer["stdout"])) == ("output_limit", TIERS["standard"].output)
    assert brief(await local.cell("n", session)) == ("ok", "42\n")


@pytest.mark.parametrize(
    ("cells", "printed"),
    [
        (["const a = 1", "const a = 2", "{a, b: 1}"], "{ a: 2, b: 1 }\n"),
        (["function process(n) { return n + 1 }", "{ let n = 1; process(n) }"], "2\n"),
        (["class Symbol {}", "new Symbol()"], "Symbol {}\n"),
        (["const b = await Promise.resolve(5n)", "class C {}", "[b, new C()]"], "[ 5n, C {} ]\n"),
        (["import fs, {existsSync as has} from 'fs'", "has === fs.existsSync"], "true\n"),
        (["import * as path from 'node:path'; path.sep"], "'/'\n"),
        (["import 'fs'\n`\nimport 'a'; import('b')`"], "\"\\nimport 'a'; import('b')\"\n"),
        (["(await import('./near.mjs')).n + require('./near.cjs').n"], "3\n"),
        (["async function main() { console.log('\u2028') }", "main()"], "\u2028\n"),
        (["setTimeout(() => { throw 1 }); await new Promise(r => setTimeout(r, 9))", "1"], "1\n"),
    ],
)
async def test_javascript_works_as_in_a_console(local, cells, printed):
    await local.put("near.mjs", "export const n = 1")
    await local.put("near.cjs", "exports.n = 2")

    answers = [await local.cell(code, "node", language="js") for code in cells]

    assert [each["status"] for each in answers] == ["ok"] * len(cells), answers
    assert answers[-1]["stdout"] == printed


async def test_a_cell_that_declares_a_global_does_not_change_it_for_node(local):
    cells = {
        'const URL = "data:,hi"; function Headers() {}': "",
        "await (await fetch(URL)).text()": "'hi'\n",
        "const f = () => ({URL, s: `URL ${URL}`, URL2: {URL: 1}.URL}); f()": (
            "{ URL: 'data:,hi', s: 'URL data:,hi', URL2: 1 }\n"
        ),
        "const {URL = 'anew'} = {}; f().URL": "'anew'\n",
        "import crypto from 'crypto'; [crypto, globalThis.crypto].map(it => !it.hash)": (
            "[ false, true ]\n"
        ),
        "class Event {} [new Event(), Headers]": "[ Event {}, [Function: Headers] ]\n",
    }
    for code, printed in cells.items():
        assert brief(await local.cell(code, "names", language="js")) == ("ok", printed), code
    raised = (await local.cell("URL()", "names"))["exception"]
    assert raised["message"] == "URL is not a function"

    names = "Object.keys(Object.getOwnPropertyDescriptors(globalThis)).join(' ')"
    every = (await local.cell(f"console.log({names})", "names"))["stdout"].split()
    free = [it for it in every if it not in ("URL", "Headers", "Event", "crypto", "f", "fetch")]
    declared = ", ".join(f"{it} = 1" for it in free if not it.startswith("_"))
    code = f"var {declared}; await (await fetch('data:,' + Promise)).text()"
    assert brief(await local.cell(code, "names")) == ("ok", "'1'\n")
    await local.ask("DELETE", "/exec/sessions/names")


async def test_what_a_cell_prints_through_its_own_buffer_comes_with_that_cell(local):
    wrap = "import io, sys; sys.{0} = io.TextIOWrapper(sys.{0}.buffer)"
    cells = [
        (f"{wrap.format('stdout')}; print(42)", "42\n", ""),
        (f"{wrap.format('stdout')}; 43", "43\n", ""),
        (f"{wrap.format('stderr')}; print(44, file=sys.stderr)", "", "44\n"),
        ("sys.stdout = sys.__stdout__; print(45)", "45\n", ""),
        ("import os; mine = os.fdopen(1, 'w'); print(46, file=mine)", "46\n", ""),
    ]
    for code, *printed in cells:
        answer = await local.cell(code, "buffers")
        assert [answer["stdout"], answer["stderr"]] == printed, code
    await local.ask("DELETE", "/exec/sessions/buffers")


async def test_an_error_in_the_clean_up_of_an_interrupted_cell_is_shown(local):
    soon = "import asyncio; asyncio.get_running_loop().call_later(0.01, print, 'waits')"
    code = f"{soon}\ntry: await asyncio.sleep(60)\nfinally: 1 / 0"
    job = await local.start(code, session="main")
    await local.read_until(job, "waits")

    await local.ask("DELETE", job)

    ended = await local.read(job)
    assert ended["exception"]["name"] == "ZeroDivisionError"
    assert "ZeroDivisionError" in ended["output"]


async def test_an_interrupt_reaches_only_the_processes_of_its_own_cell(local):
    start = "import subprocess; {} = subprocess.Popen(['sleep', '600'])"
    await local.cell(start.format("earlier"))
    waits = "print('began'); __import__('time').sleep(600)"
    job = await local.start(f"{start.format('own')}; {waits}", session="main")
    await local.read_until(job, "began")

    await local.ask("DELETE", job)

    ended = await local.cell("earlier.kill(); earlier.wait(), own.wait()")
    assert ended["stdout"] == "(-9, -2)\n"


async def test_what_a_cells_answer_leaves_out_is_told(local):
    await local.run("mkfifo go done")
    await local.cell("import subprocess; subprocess.Popen('cat go; seq 9999; : >done', shell=True)")
    await local.run(": >go; cat done")

    answer = await local.cell("!mkdir -p out; cd out; seq 210 | xargs touch")

    assert re.search(r"\d{5} bytes", answer["stderr"])
    assert answer["omittedFiles"][-1]["path"] == "..."
    await local.run("rm -r go done out")


@pytest.mark.parametrize(
    ("code", "name", "traceback"),
    [
        ("1;\nnull.a", "TypeError", r"TypeError: Cannot read .*\n +at cell-\d+:2:6"),
        ("let = = 1", "SyntaxError", "SyntaxError: Unexpected token '='"),
        ("throw 'plain'", "string", "Uncaught 'plain'"),
    ],
)
async def test_a_javascript_exception_shows_only_the_cells_frames(local, code, name, traceback):
    raised = (await local.cell(code, "node", language="js"))["exception"]

    assert raised["name"] == name
    assert re.fullmatch(traceback, raised["traceback"]), raised


@pytest.mark.parametrize(
    ("code", "status", "why"),
    [
        ("x = b'a' * 600_000_000", "memory_limit", "memory"),
        ("import os; os._exit(3)", "error", "code 3"),
        ("import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: 1", "timeout", "ignored"),
    ],
)
async def test_lost_state_is_told_at_once_and_by_the_next_answer(
    each_workspace, monkeypatch, code, status, why
):
    monkeypatch.setattr(interpreter, "GRACE_SECONDS", 0.2)
    await each_workspace.cell("n = 1")

    fatal = await each_workspace.cell(code, timeoutSecs=0.3 if status == "timeout" else 60)
    following, later = await each_workspace.cell("n"), await each_workspace.cell("1")

    assert (fatal["status"], following["exception"]["name"]) == (status, "NameError")
    assert [each["stateLost"] for each in (fatal, following, later)] == [True, True, False]
    assert why in fatal["notice"]
    assert following["notice"] == fatal["notice"]


async def test_a_stop_of_the_workspace_or_of_the_server_is_told(isolation, tmp_path):
    async with clients.local(isolation, tmp_path) as workspace:
        await workspace.cell("1", language="js")
        await workspace.ask("POST", "/restart")
        after_a_stop = await workspace.cell("1")
    async with clients.local(isolation, tmp_path) as workspace:
        after_the_server = await workspace.cell("1")

    assert "request" in after_a_stop["notice"]
    assert "server" in after_the_server["notice"]
    assert after_the_server["language"] == "js"


async def test_sessions_are_apart_and_are_listed_and_reset(local):
    await local.cell("var only = 1", "one", language="js")
    other = await local.cell("typeof only", "two", language="js")
    listed = (await local.get("/exec/sessions")).json()["sessions"]
    await local.ask("DELETE", "/exec/sessions/one")
    anew = await local.cell("typeof only", "one", language="js")

    assert other["stdout"] == anew["stdout"] == "'undefined'\n"
    assert not anew["stateLost"]
    assert {"name": "one", "language": "javascript", "state": "idle", "cells": 1} in listed
    assert (await local.ask("DELETE", "/exec/sessions/none")).status_code == 404


async def test_cells_sent_at_once_take_turns_and_each_gets_its_own_output(local):
    answers = await asyncio.gather(*(local.cell(f"print({n}); {n}") for n in range(10)))

    assert [each["stdout"] for each in answers] == [f"{n}\n{n}\n" for n in range(10)]


async def test_a_cell_can_be_a_job_and_killing_that_keeps_the_state(local):
    job = await local.start("n = 5; print('began')\nwhile True: pass", session="main")
    await local.read_until(job, "began")

    killed = (await local.ask("DELETE", job)).json()

    assert (killed["status"], killed["exception"]["name"]) == ("killed", "KeyboardInterrupt")
    assert brief(await local.cell("n")) == ("ok", "5\n")


async def test_a_cell_does_not_wait_without_end_for_a_job_and_a_reset_is_told(local, monkeypatch):
    monkeypatch.setattr(interpreter, "TURN_SECONDS", 0.1)
    job = await local.start("await new Promise(() => {})", session="held", language="js")

    waiting = await local.exec("1", session="held")
    await local.ask("DELETE", "/exec/sessions/held")

    assert (waiting.status_code, waiting.json()["code"]) == (429, "busy")
    assert "reset" in (await local.read(job, waitSecs=60))["notice"]


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"session": "a/b"}, 400, "session"),
        ({"session": "new", "stdin": "a"}, 400, "stdin session"),
        ({"session": "new", "cwd": "missing"}, 400, "cwd"),
        ({"session": "main", "language": "js"}, 409, "session python"),
    ],
)
async def test_a_mistake_is_named_and_makes_no_session(local, fields, status, cause):
    await local.cell("1")

    reply = await local.exec("1", **fields)

    assert (reply.status_code, names(reply.json()["message"], cause)) == (status, True)
    assert '"new"' not in (await local.get("/exec/sessions")).text


async def test_past_the_most_sessions_only_an_ended_one_gives_way(local, monkeypatch):
    await local.ask("POST", "/restart")
    for each in (await local.get("/exec/sessions")).json()["sessions"]:
        await local.ask("DELETE", f"/exec/sessions/{each['name']}")
    monkeypatch.setattr(interpreter, "MAX_SESSIONS", 1)

    await local.cell("process.exit()", "ended", language="js")
    await local.cell("1", "alive", language="js")

    assert (await local.exec("1", session="more")).status_code == 429
