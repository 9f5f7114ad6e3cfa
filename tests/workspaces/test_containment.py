"""A workspace keeps to its tier, sees no other, and comes back from whatever is done in it."""

import asyncio
import os

import pytest

from app.workspaces import workspace as workspace_module
from harness.services import eventually
from tests.support import sandboxes
from tests.support.sandboxes import BASIC

pytestmark = pytest.mark.timeout(400)


class Bought:
    def __init__(self, http, url):
        self.http, self.url = http, url

    async def post(self, command, language="bash", **more):
        body = {"command": command, "language": language, **more}
        return await self.http.post(f"{self.url}/exec", json=body)

    async def run(self, command, language="bash", **more):
        reply = await self.post(command, language, **more)
        assert reply.status_code == 200, reply.text
        return reply.json()

    async def read(self, path):
        """One request may be lost to a restart."""
        reply = await self.http.get(f"{self.url}/fs/{path}")
        return await self.http.get(f"{self.url}/fs/{path}") if reply.status_code == 409 else reply


@pytest.fixture(scope="module")
async def buy(start_shared_service, each_backend):
    service = await start_shared_service(isolation=each_backend, slots=32)
    _, key = await service.agent()

    async def buy_one():
        reply = await service.http.post("/api/workspaces", json={"tier": "basic"}, headers=key)
        return Bought(service.http, reply.json()["url"])

    return buy_one


@pytest.fixture(scope="module")
async def checked_workspace(buy):
    """Its limits have held against bounded programs, so that unbounded ones may be tried."""
    workspace = await buy()
    assert (await workspace.run(sandboxes.A_LITTLE_TOO_MUCH_MEMORY, "py"))["exitCode"] == 137
    forks = await workspace.run(f"if True:{sandboxes.A_FEW_TOO_MANY_PROCESSES}", "py")
    assert int(forks["stdout"]) < BASIC.processes
    await workspace.http.post(f"{workspace.url}/restart")
    written = await workspace.run(f"if True:{sandboxes.A_LITTLE_TOO_MUCH_DISK}", "py")
    assert BASIC.disk <= int(written["stdout"]) <= BASIC.disk * 1.1
    await workspace.http.put(f"{workspace.url}/fs/kept", content="whole")
    return workspace


@pytest.fixture
async def workspace(checked_workspace):
    yield checked_workspace
    assert (await checked_workspace.read("kept")).text == "whole"
    await checked_workspace.http.post(f"{checked_workspace.url}/restart")


async def test_two_workspaces_do_not_see_each_other(buy):
    first, second = await buy(), await buy()
    await first.run(
        "touch mine /tmp/mine /dev/shm/mine; python -m http.server 8123 >/dev/null 2>&1 &"
    )
    look = """
        curl -so /dev/null --retry %d --retry-connrefused --retry-delay 1 127.0.0.1:8123; echo $?
        ls mine /tmp/mine /dev/shm/mine; pgrep -fc '[h]ttp.server'
    """
    assert (await first.run(look % 60))["stdout"].split() == [
        "0",
        "/dev/shm/mine",
        "/tmp/mine",
        "mine",
        "1",
    ]
    assert (await second.run(look % 0))["stdout"].split() == ["7", "0"]
    await second.http.post(f"{second.url}/bridges", json={"path": "/a", "target": "127.0.0.1:8123"})
    assert (await second.http.get(f"{second.url}/a/mine")).status_code == 502
    assert (await second.read("mine")).status_code == 404


async def test_a_link_never_reaches_the_host(workspace, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    await workspace.run(f"ln -s {tmp_path} host; ln -s /etc/passwd passwd; mkfifo fifo")
    for path in ("host/secret", "passwd", "..%2fetc%2fpasswd"):
        assert (await workspace.http.get(f"{workspace.url}/fs/{path}")).status_code == 404
    assert (
        await workspace.http.put(f"{workspace.url}/fs/host/new", content="x")
    ).status_code == 404
    assert (await workspace.http.get(f"{workspace.url}/fs/fifo")).json()["code"] == "not_a_file"
    assert (await workspace.http.delete(f"{workspace.url}/fs/host?recursive=1")).status_code == 200
    assert os.listdir(tmp_path) == ["secret"]


async def test_it_answers_with_its_cpu_used_up(workspace):
    await workspace.run("""
        for n in 1 2 3 4; do python -c 'print(flush=True)\nwhile True: pass' >/tmp/busy$n & done
        for n in 1 2 3 4; do until [ -s /tmp/busy$n ]; do sleep 0.05; done; done
    """)
    assert (await workspace.http.get(f"{workspace.url}/fs/kept")).text == "whole"
    assert (await workspace.run("pgrep -fc '[w]hile True'"))["stdout"] == "4\n"
    guest, command = (await workspace.run("ps -o nice= -p $PPID; nice"))["stdout"].split()
    assert int(guest) < int(command)


async def test_the_program_and_not_the_workspace_dies_of_a_memory_flood(workspace):
    await workspace.run("touch /tmp/same-box")
    flooded = await workspace.run("x = []\nwhile True: x.append(b'x' * 10**6)", "py")
    assert flooded["exitCode"] == 137
    assert (await workspace.run("ls /tmp/same-box"))["exitCode"] == 0


async def test_commands_run_again_after_the_processes_are_used_up(workspace):
    hog = """
import os, time
if os.fork() == 0:
    while True:
        try:
            if os.fork() == 0:
                time.sleep(999)
        except OSError:
            time.sleep(0.001)
time.sleep(3)
"""
    await workspace.run(hog, "py")
    await workspace.run("sleep 1")
    assert (await workspace.run("echo back"))["stdout"] == "back\n"


async def test_a_full_disk_refuses_a_write_and_can_be_cleared(workspace):
    assert (await workspace.run("cat /dev/zero >fill"))["exitCode"] != 0
    size = int((await workspace.http.head(f"{workspace.url}/fs/fill")).headers["content-length"])
    assert size <= BASIC.disk * 1.1
    refused = await workspace.http.post(
        f"{workspace.url}/fs/fill?append=1", content=bytes(4 * 2**20)
    )
    assert refused.json()["code"] == "disk_full"
    assert (await workspace.run("stat -c %s fill; rm fill"))["stdout"] == f"{size}\n"


@pytest.mark.parametrize(
    "attack",
    [
        "kill -KILL $PPID",
        "kill -STOP $PPID",
        "kill -KILL -1; sleep 9",
        "head -c 10000000 /dev/urandom >/proc/$PPID/fd/1; kill -KILL $PPID",
        # A frame that opens a channel with 65,536 nested lists.
        r"(printf '\0\0\0\2\0\0\1\0\0'; printf '[%.0s' {1..65536}) >/proc/$PPID/fd/1"
        "; kill -KILL $PPID",
    ],
)
@pytest.mark.slow
async def test_it_is_restarted_when_its_guest_is_attacked(workspace, attack, monkeypatch):
    monkeypatch.setattr(workspace_module, "PATIENCE_SECONDS", 5)
    assert (await workspace.post(attack)).json()["code"] == "workspace_stopped"
    assert (await workspace.run("echo back"))["stdout"] == "back\n"


async def test_a_program_runs_on_a_full_disk_and_a_stop_leaves_no_upload_behind(workspace):
    await workspace.run("cat /dev/zero >.tollbox-0123456789abcdef.upload")
    assert (await workspace.run("print(1)", "py"))["stdout"] == "1\n"
    await workspace.http.post(f"{workspace.url}/restart")
    assert (await workspace.read(".tollbox-0123456789abcdef.upload")).status_code == 404


async def test_a_previews_visitors_cannot_shut_the_owner_out(workspace):
    silent = (
        "import socket, time; s = socket.create_server(('', 8000), backlog=999); time.sleep(999)"
    )
    await workspace.run(
        f'python -c "{silent}" & until (: >/dev/tcp/127.0.0.1/8000); do sleep 0.1; done'
    )
    added = await workspace.http.post(
        f"{workspace.url}/bridges", json={"path": "/a", "target": "localhost:8000"}
    )
    preview = added.json()["bridges"][0]["previewUrl"]
    visits = [asyncio.create_task(workspace.http.get(preview)) for _ in range(130)]
    await eventually(
        lambda: sum(visit.done() for visit in visits) >= 130 - workspace_module.MAX_BRIDGED
    )

    assert (await workspace.run("echo mine"))["stdout"] == "mine\n"
    await workspace.http.post(f"{workspace.url}/restart")
    assert {reply.status_code for reply in await asyncio.gather(*visits)} == {429, 502}
