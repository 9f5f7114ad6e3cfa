"""/exec and the WebSocket behind /shell."""

import asyncio
import json
import re

import pytest
from websockets.exceptions import ConnectionClosed

from app.sandbox.tiers import TIERS
from app.workspaces import command_runs
from app.workspaces.guest.terminal import MAX_RESUMABLE
from app.workspaces.shells import LAUNCHERS
from harness.services import eventually
from tests.support.messages import names
from tests.workspaces import clients
from tests.workspaces.clients import read_until

STREAM = {"accept": "text/event-stream"}
PROGRAMS = {
    "shell": "[[ 1 ]] && echo $PWD",
    "py": "import os; print(os.getcwd())",
    "js": "import process from 'node:process'; console.log(await process.cwd())",
    "ts": "enum A { B }; const here: string = require('process').cwd(); console.log(here)",
}


@pytest.mark.parametrize(
    ("spelling", "language"),
    [
        *((None, "shell"), ("bash", "shell"), ("SH", "shell"), ("py", "py"), ("Python", "py")),
        *(("js", "js"), ("JavaScript", "js"), ("ts", "ts"), ("typescript", "ts")),
    ],
)
async def test_every_language_starts_in_sandbox(each_workspace, spelling, language):
    reply = await each_workspace.exec(PROGRAMS[language], language=spelling)

    four = {"stdout": "/sandbox\n", "stderr": "", "exitCode": 0, "language": language}
    assert (reply.status_code, reply.json()) == (200, four | {"status": "ok"})


@pytest.mark.parametrize(
    ("language", "file", "content", "program"),
    [
        ("py", "near.py", "n = 42", "from near import n; print(n)"),
        ("js", "near.js", "exports.n = 42", "console.log(require('./near').n)"),
        ("ts", "near.ts", "export const n: number = 42", "import {n} from './near';console.log(n)"),
    ],
)
async def test_a_program_imports_from_its_cwd(each_workspace, language, file, content, program):
    await each_workspace.put(f"{language}/{file}", content)

    assert (
        await each_workspace.run(program, language=language, cwd=f"/sandbox/{language}") == "42\n"
    )
    assert ".exec" not in await each_workspace.run("ls -A", cwd=language)


@pytest.mark.parametrize(("command", "code"), [("exit 3", 3), ("kill -9 $$", 137)])
async def test_a_failing_command_is_a_200_so_that_no_client_repeats_it(
    each_workspace, command, code
):
    reply = await each_workspace.exec(f"echo out; echo err >&2; {command}")

    four = {"stdout": "out\n", "stderr": "err\n", "exitCode": code, "language": "shell"}
    assert (reply.status_code, reply.json()) == (200, four | {"status": "error"})


async def test_a_timeout_keeps_the_output_and_leaves_no_survivor(each_workspace):
    answer = (await each_workspace.exec("echo before; sleep 61 | cat", timeoutSecs=3)).json()

    assert (answer["stdout"], answer["status"], answer["exitCode"]) == ("before\n", "timeout", 137)
    assert "3 s" in answer["stderr"]
    await each_workspace.run("while pgrep -f '^sleep 61'; do sleep 0.1; done", timeoutSecs=30)


async def test_output_is_cut_at_the_tiers_limit(each_workspace):
    limit = TIERS["standard"].output
    whole, cut = [
        await each_workspace.exec(f"head -c {n} /dev/zero | tr '\\0' a") for n in (limit, limit + 1)
    ]

    assert whole.json()["stdout"] == cut.json()["stdout"] == "a" * limit
    assert (whole.json()["status"], cut.json()["status"]) == ("ok", "output_limit")


async def test_no_output_is_lost_while_other_processes_end(each_workspace):
    """Each end is a signal to the guest, which cuts short a write that is waiting."""
    size = TIERS["standard"].output
    ending = "(while kill -CHLD $PPID; do sleep 0.001; done) &"
    command = f"{ending} head -c {size} /dev/zero | tr '\\0' a; kill $!"

    for _ in range(5):
        assert len(await each_workspace.run(command)) == size


async def test_stdin_is_closed_and_any_bytes_may_be_printed(each_workspace):
    assert await each_workspace.run(r"cat; printf 'ž日\xff\0'") == "ž日\ufffd\0"


async def test_stdin_and_env_arrive_whole_and_as_text(each_workspace):
    stdin, value = "ž\r\n" * 250_000, "$(exit 1) '\x01" * 5000

    assert await each_workspace.run("cat", stdin=stdin) == stdin
    assert await each_workspace.run("echo unread", stdin=stdin) == "unread\n"
    printed = await each_workspace.run('echo "$PATH $A"', env={"A": value, "PATH": "/mine"})
    assert printed == f"/mine {value}\n"


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("echo one; until [ -e seen ]; do sleep 0.02; done; rm seen", {}),
        ("print('one')\nimport os\nwhile not os.path.exists('seen'): pass", {"session": "s"}),
    ],
)
async def test_output_streams_while_the_command_runs(local, code, fields):
    body, events = {"command": code, **fields}, []

    async with (
        clients.client() as http,
        http.stream("POST", f"{local.url}/exec", json=body, headers=STREAM) as reply,
    ):
        async for line in reply.aiter_lines():
            if line.startswith("data: "):
                events.append(json.loads(line.removeprefix("data: ")))
                if len(events) == 1:
                    await local.put("seen", "yes")

    assert "".join(each["text"] for each in events[:-1]) == events[-1]["stdout"] == "one\n"


async def test_a_stream_is_refused_with_a_status_and_cut_short_with_an_event(local):
    def stream(**body):
        return local.ask("POST", "/exec", json=body, headers=STREAM)

    assert (await stream(command="ls", cwd="missing")).status_code == 400
    running = asyncio.ensure_future(stream(command="touch began; sleep 60"))
    await local.run("until [ -e began ]; do sleep 0.02; done")
    await local.ask("POST", "/restart")
    assert re.search(r'event: error\ndata: .*"workspace_stopped"', (await running).text)


@pytest.mark.parametrize(
    ("command", "language"),
    [
        ("x = b'a' * 600_000_000", "py"),
        ("python -c 'x = b\"a\" * 600_000_000'; exit 2", "bash"),
        ("const all = []; for (;;) all.push(new Array(1e6).fill(1.5))", "js"),
    ],
)
async def test_running_out_of_memory_is_named(each_workspace, command, language):
    answer = (await each_workspace.exec(command, language=language)).json()

    assert answer["status"] == "memory_limit"
    assert "ran out of memory; the standard tier has 512 MiB" in answer["stderr"]
    assert (await each_workspace.exec("kill -9 $$")).json()["status"] == "error"


@pytest.mark.parametrize("fields", [{}, {"session": "words"}, {"background": True}])
async def test_a_status_does_not_rest_on_what_a_program_prints(local, fields):
    code = "import os; os.write(2, b'JavaScript heap out of memory'); os._exit(1)"

    answer = (await local.exec(code, language="py", **fields)).json()
    if "jobId" in answer:
        answer = await local.read(f"/exec/jobs/{answer['jobId']}", waitSecs=60)

    assert answer["status"] == "error"
    assert "memory" not in answer.get("notice", "")


async def test_a_large_program_that_aborts_has_not_run_out_of_memory(local):
    answer = await local.exec("x = b'a' * 350_000_000; import os; os.abort()", language="py")

    assert (answer.json()["status"], answer.json()["exitCode"]) == ("error", 134)


async def test_another_programs_lack_of_memory_is_not_this_ones(local):
    job = await local.start("read; echo Killed >&2; exit 1")
    assert (await local.exec("b'a' * 600_000_000", language="py")).json()["exitCode"] == 137

    await local.ask("POST", f"{job}/stdin", json={"stdin": "\n"})

    assert (await local.read(job, waitSecs=60))["status"] == "error"


async def test_pip_without_a_network_fails_at_once_with_a_hint(local):
    answer = (await local.exec("pip install not-installed")).json()

    assert "/installs" in answer["hint"]
    assert "Retrying" not in answer["stderr"]


async def test_many_commands_at_once_wait_and_cost_no_background_process(isolation, tmp_path):
    async with clients.local(isolation, tmp_path, "basic") as workspace:
        await workspace.run("sleep 600 &")

        replies = await asyncio.gather(*(workspace.exec("sleep 0.3; true") for _ in range(64)))

        assert {reply.json()["status"] for reply in replies} == {"ok"}
        await workspace.run("pgrep -f '^sleep 600'")


async def test_with_no_room_for_a_process_a_command_is_refused_while_a_job_runs(local, monkeypatch):
    monkeypatch.setattr(command_runs, "_ROOM_SECONDS", 0.3)
    threads = "for _ in range(200): _thread.start_new_thread(time.sleep, (60,))"
    fill = f"import _thread, time\ntry:\n {threads}\n"
    job = await local.start(
        f"{fill}except RuntimeError: print('full'); time.sleep(60)", language="py"
    )
    await local.read_until(job, "full")

    refused = await local.exec("true")

    assert (refused.status_code, (await local.read(job))["status"]) == (429, "running")
    await local.ask("DELETE", job)
    await local.run("true")


async def test_a_background_job_does_not_hold_up_the_answer_and_may_go_on_printing(each_workspace):
    job = "until [ -e go ]; do sleep 0.05; done; head -c 1000000 /dev/zero && echo lived >proof"

    assert await each_workspace.run(f"({job}) & echo started") == "started\n"
    wait = "touch go; until [ -s proof ]; do sleep 0.05; done; cat proof"
    assert await each_workspace.run(wait) == "lived\n"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "command"),
        ({"command": ""}, "command"),
        ({"command": "ls", "language": "cobol"}, "language"),
        ({"command": "ls", "timeoutSecs": -1}, "timeoutSecs"),
        ({"command": "ls", "env": {"A=B": "c"}}, "A=B"),
        ({"command": "ls", "env": {"A": "\0"}}, "NUL"),
    ],
)
async def test_a_mistake_is_a_400_that_names_it(each_workspace, body, cause):
    reply = await each_workspace.ask("POST", "/exec", json=body)

    assert reply.status_code == 400
    assert cause in reply.json()["error"]


@pytest.mark.parametrize("cwd", ["/tmp", "/sandbox2", "/sandbox/../etc", "missing", "way-out"])
@pytest.mark.parametrize("language", ["shell", "py"])
async def test_cwd_must_be_a_folder_in_sandbox(each_workspace, cwd, language):
    await each_workspace.run("ln -sfn /tmp way-out")

    reply = await each_workspace.exec(PROGRAMS[language], language=language, cwd=cwd)

    assert reply.status_code == 400
    assert {"stdout": "", "exitCode": 1, "language": language}.items() < reply.json().items()
    assert names(reply.json()["stderr"], "cwd /sandbox")


async def test_a_restart_ends_processes_and_keeps_files(each_workspace):
    await each_workspace.run("echo kept >kept; touch /tmp/lost; sleep 600 &")

    await each_workspace.ask("POST", "/restart")

    assert await each_workspace.run("! pgrep sleep && test ! -e /tmp/lost && cat kept") == "kept\n"


async def test_a_shell_is_a_terminal_with_a_size_and_job_control(each_workspace):
    async with each_workspace.socket("/shell?rows=30&cols=100") as socket:
        await socket.send(b"stty size\r")
        await read_until(socket, "30 100")
        await socket.send(json.dumps({"rows": 41, "cols": 132}))
        await socket.send(b"sh -c 'stty size; exec sleep 600'\r")
        await read_until(socket, "41 132")
        await socket.send(b"\x03")
        await read_until(socket, "/sandbox")
        await socket.send(b"echo status $?; exit\r")
        await read_until(socket, "status 130")
        await socket.wait_closed()

    assert socket.close_code == 1000


async def test_leaving_a_shell_ends_what_ran_in_it(each_workspace):
    async with each_workspace.socket("/shell") as socket:
        await socket.send(b"sh -c 'echo $((6*7))!; exec sleep 62'\r")
        await read_until(socket, "42!")

    async def is_gone():
        return (await each_workspace.exec("pgrep -f 'sleep 62'")).json()["exitCode"] == 1

    await eventually(is_gone)


@pytest.mark.parametrize(
    ("query", "cause"),
    [("rows=0", "rows"), ("launch=%00", "NUL"), ("resume=a/b", "resume has")],
)
async def test_a_shell_says_why_it_refuses(each_workspace, query, cause):
    async with each_workspace.socket(f"/shell?{query}") as socket:
        with pytest.raises(ConnectionClosed, match=f"1008.*{cause}"):
            await socket.recv()


@pytest.mark.parametrize("lines", [100, 20_000])
async def test_ctrl_c_interrupts_behind_a_paste_that_nothing_reads(each_workspace, lines):
    async with each_workspace.socket("/shell") as socket:
        await socket.send(b"sh -c 'echo $((6*7))!; exec sleep 600'\r")
        await read_until(socket, "42!")
        await socket.send((b"touch pasted #" + b"x" * 60 + b"\r") * lines)
        await read_until(socket, "xxx")
        await socket.send(b"\x03")
        await read_until(socket, "/sandbox")
        await socket.send(b"echo status $?\r")
        await read_until(socket, "status 130")

    await each_workspace.run("test ! -e pasted")


async def test_a_named_shell_is_resumed_with_its_screen_and_launches_once(each_workspace):
    path = "/shell?resume=mine&launch=echo+once>>launches"
    async with each_workspace.socket(path) as socket:
        await socket.send(b"n=42; printf '\\e[?1049h'; seq 100000; printf '\\e[6n'; echo $n!\r")
        await read_until(socket, "42!")

    async with each_workspace.socket(path) as socket:
        screen = await read_until(socket, "42!")
        await socket.send(b"echo $n?; exit\r")
        await read_until(socket, "42?")
        await socket.wait_closed()

    assert "\x1b[?1049h" in screen  # Though it was printed too long ago to be kept.
    assert "\x1b[6n" not in screen
    assert await each_workspace.run("cat launches") == "once\n"


async def test_past_the_most_named_shells_only_an_unused_one_gives_way(local):
    async def leave(name, command):
        async with local.socket(f"/shell?resume={name}") as socket:
            await socket.send(f"{command} echo $((6*7))!\r".encode())
            await read_until(socket, "42!")

    await leave("unused", "")
    for number in range(MAX_RESUMABLE):
        await leave(number, "sleep 63 & until grep -qx sleep /proc/$!/comm; do :; done;")

    with pytest.raises(ConnectionClosed, match="8 are in use"):
        await leave("more", "")
    assert await local.run("pgrep -cx sleep") == f"{MAX_RESUMABLE}\n"


async def test_what_is_typed_is_kept_off_the_disk(each_workspace):
    async with each_workspace.socket("/shell") as socket:
        for program, prompt, keys in (("python", ">>> ", "exit()"), ("node", "help", ".exit")):
            await read_until(socket, "/sandbox")
            await socket.send(f"{program}\r".encode())
            await read_until(socket, prompt)
            await socket.send(f"{keys}\r".encode())
        await read_until(socket, "/sandbox")
        await socket.send(b"exit\r")
        await socket.wait_closed()

    assert "history" not in await each_workspace.run("ls -A")
    assert "node" in await each_workspace.run("cat $HISTFILE")


@pytest.mark.parametrize("command", LAUNCHERS)
async def test_a_launcher_starts_its_tool_or_says_how_to_add_it(each_workspace, command):
    title, _ = LAUNCHERS[command]

    async with each_workspace.socket(f"/shell?launch={command}") as socket:
        advice = await read_until(socket, "/sandbox")
    await each_workspace.put(f".local/bin/{command}", "#!/bin/sh\ntest -t 0 && echo on a terminal")
    await each_workspace.run(f"chmod +x .local/bin/{command}")
    async with each_workspace.socket(f"/shell?launch={command}") as socket:
        started = await read_until(socket, "/sandbox")

    assert title in advice
    assert "TOLLBOX_" not in advice
    assert started.startswith("on a terminal")
    assert title not in started
