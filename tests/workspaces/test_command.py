"""`tollbox workspace` as a process: the requests that users type, big files, and a restart."""

import hashlib
import json
import random
import re
import subprocess
from pathlib import Path

import pytest

from harness.services import eventually
from tests.workspaces.clients import by_command, read_until

JSON = '-H "Content-Type: application/json"'


@pytest.fixture(scope="module")
def folder(each_backend, tmp_path_factory):
    return tmp_path_factory.mktemp("command")


@pytest.fixture(scope="module")
async def started(each_backend, folder):
    async with by_command(each_backend, folder) as both:
        yield both


@pytest.fixture
def workspace(started):
    return started[0]


@pytest.fixture
def typed(workspace, tmp_path):
    def run(line):
        line = line.replace("http://localhost:3000", workspace.url)
        options = {"cwd": tmp_path, "env": {"PATH": "/usr/bin:/bin"}, "text": True}
        return subprocess.check_output(["bash", "-c", line], stderr=subprocess.DEVNULL, **options)

    return run


@pytest.mark.parametrize(
    ("body", "language", "stdout"),
    [
        (
            '{"command": "ls -la", "language": "bash", "cwd": "/sandbox", "timeoutSecs": 5}',
            "shell",
            r"total \d+\nd.* \.\nd.* \.\.\n(.*\n)*",
        ),
        (r'{"command": "print(\"hello\")", "language": "py", "timeoutSecs": 10}', "py", "hello\n"),
        (
            r'{"command": "console.log(\"hello\")", "language": "ts", "timeoutSecs": 10}',
            "ts",
            "hello\n",
        ),
    ],
    ids=["bash", "py", "ts"],
)
def test_curl_runs_code(typed, body, language, stdout):
    answer = json.loads(typed(f"curl -X POST http://localhost:3000/exec {JSON} -d '{body}'"))

    assert re.fullmatch(stdout, answer["stdout"])
    assert (answer["stderr"], answer["exitCode"], answer["language"]) == ("", 0, language)


async def test_curl_works_with_files(workspace, typed):
    await workspace.run(
        "mkdir app temp; echo started >app/log.txt; touch temp/a; printf [] >data.json"
    )

    assert typed("curl http://localhost:3000/fs/app/log.txt") == "started\n"
    typed(f"""curl -X PUT http://localhost:3000/fs/config.json {JSON} -d '{{"key": "value"}}'""")
    typed("curl -X POST http://localhost:3000/fs/project/src?mkdir=1")
    typed('curl -X POST http://localhost:3000/fs/log.txt?append=1 -d "New log entry"')
    typed("curl -X DELETE http://localhost:3000/fs/temp?recursive=1")
    head = typed("curl -I http://localhost:3000/fs/data.json").splitlines()

    assert {"HTTP/1.1 200 OK", "content-length: 2", "content-type: application/json"} < set(head)
    assert (
        await workspace.run("test -d project/src -a ! -e temp && cat config.json log.txt")
        == '{"key": "value"}New log entry'
    )


async def test_curl_adds_and_removes_a_bridge(workspace, typed):
    await workspace.start_server(18789)
    bridge = {"path": "/openclaw", "target": "http://127.0.0.1:18789/openclaw"}

    typed(f"curl -X POST http://localhost:3000/bridges {JSON} -d '{json.dumps(bridge)}'")
    [listed] = json.loads(typed("curl http://localhost:3000/bridges"))["bridges"]
    assert bridge.items() < listed.items()
    assert json.loads(typed("curl http://localhost:3000/openclaw/a"))["path"] == "/openclaw/a"

    typed("curl -X DELETE http://localhost:3000/bridges/openclaw")
    assert (await workspace.get("/openclaw/a")).status_code == 404


async def test_a_shell_launches_a_command(workspace):
    await workspace.put("seen-by-ls", b"")

    assert "shell.js" in (await workspace.get("/shell?launch=ls")).text
    async with workspace.socket("/shell?launch=ls") as socket:
        assert "seen-by-ls" in await read_until(socket, "/sandbox")


async def test_every_curl_example_in_llms_txt_works(workspace, typed):
    examples = re.findall(
        r"^(?:(?:job|id)=.*(?:\ncurl .*)+|curl (?:.*\\\n)*.*)",
        (await workspace.get("/llms.txt")).text,
        re.MULTILINE,
    )

    printed = [typed(f"{example} --fail") for example in examples]

    assert "one two" in printed
    assert sum('"stdout":"42\\n"' in each for each in printed) == 3
    assert any('"output":"hi Ada\\n"' in each for each in printed)


def peak_memory(server):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) << 10
    )


@pytest.mark.slow
async def test_200_megabytes_go_in_and_out_without_growing_the_server(started):
    (workspace, server), block = started, random.Random(1).randbytes(10**6)
    sent, received = hashlib.sha256(), hashlib.sha256()

    async def content():
        for number in range(200):
            sent.update(chunk := bytes([number]) + block[1:])
            yield chunk

    before = peak_memory(server)
    await workspace.put("big", content())
    async with workspace.stream("/fs/big") as reply:
        async for chunk in reply.aiter_raw():
            received.update(chunk)

    assert reply.headers["content-length"] == str(200 * 10**6)
    assert received.digest() == sent.digest()
    assert peak_memory(server) - before < 30 * 2**20


async def test_a_client_that_leaves_is_no_error_of_ours(workspace, folder):
    await workspace.run("truncate -s 100M abandoned")
    await workspace.start_server(8001)
    await workspace.bridge("/left", "127.0.0.1:8001")

    for path, route in (("/fs/abandoned", "/fs/{path}"), ("/left/stream", "bridge")):
        async with workspace.stream(path) as reply:
            await anext(reply.aiter_raw())
            request = reply.headers["x-request-id"]
        await eventually(lambda line=request: line in (folder / "log").read_text())
        assert f'"route":"{route}"' in (folder / "log").read_text()

    lines = [line for line in (folder / "log").read_text().splitlines() if "request_failed" in line]
    assert lines == []


async def test_files_and_bridges_outlast_a_killed_server(each_backend, tmp_path):
    async with by_command(each_backend, tmp_path) as (workspace, server):
        await workspace.put("kept.txt", b"still here")
        await workspace.start_server()
        await workspace.bridge()
        assert await workspace.echoes("/app/socket")
        server.kill()

    async with by_command(each_backend, tmp_path) as (workspace, _):
        assert (await workspace.get("/fs/kept.txt")).text == "still here"
        assert (await workspace.get("/app/page")).status_code == 502
        await workspace.start_server()
        assert (await workspace.get("/app/page")).json()["path"] == "/page"
        assert await workspace.echoes("/app/socket")
