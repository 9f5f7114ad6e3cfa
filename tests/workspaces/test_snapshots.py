"""Snapshots, forks and disks of a chosen size."""

import asyncio
import os

import pytest

from app.backup.restore import restore
from app.units import MIB
from app.workspaces import disk_space, snapshots
from harness.commands import run_command
from harness.services import api_key, variables
from tests.backup.folders import quietly
from tests.support.ledger import balance, status_and_code
from tests.workspaces.clients import PRICE, WorkspaceClient, buy, by_command, read_until

ODD_FILES = r"""
mkdir -p locked/inner empty read-only; echo secret >locked/inner/file; echo x >read-only/file
printf '#!/bin/sh' >tool; chmod 751 tool; ln tool hard; ln -s /etc/passwd link; ln -s none broken
mkfifo pipe; truncate -s 1G sparse; echo end >>sparse; echo text >"$(printf 'caf\351 \n')"
touch -d '2001-02-03 04:05:06.789' tool
python -c "import os; os.setxattr('tool', 'user.note', b'kept')"
python -c "import os; [os.setxattr(f'read-only/{it}', 'user.a', b'1') for it in ('', 'file')]"
chmod 0 locked/inner/file locked; chmod 555 read-only read-only/file
"""
LISTING = r"""
stat -c '%n %a' locked; chmod 700 locked
find . -mindepth 1 ! -type d -printf '%p %y %m %n %s %l %T@\n' -o -printf '%p %m\n' | sort | cat -v
python -c "import os; print(os.listxattr('read-only'), os.listxattr('read-only/file'))"
python -c "import os; print(os.getxattr('tool', 'user.note'))"; tail -c4 sparse; chmod 0 locked
"""
# Megabytes lie between the two counters, so a copy of no single moment shows them apart.
WRITER = """
import itertools, os
for n in itertools.count():
    for name in ("a/first", "z/last"):
        os.pwrite(file := os.open(name, os.O_WRONLY | os.O_CREAT), b"%9d" % n, 0)
        os.close(file)
"""


async def take(workspace, **fields):
    reply = await workspace.ask("POST", "/snapshots", json=fields)
    return reply.raise_for_status().json()["snapshotId"]


async def listed(workspace):
    return [each["snapshotId"] for each in (await workspace.get("/snapshots")).json()["snapshots"]]


async def fork(service, headers, snapshot, **fields):
    return await service.http.post(
        "/api/workspaces", json={"from": snapshot, **fields}, headers=headers
    )


def files_of(service):
    folder = service.settings.data_dir / "workspaces"
    return sorted(it.name for it in [*folder.iterdir(), *folder.glob("drafts.d/*")] if it.is_file())


async def test_a_restore_brings_back_every_kind_of_file(each_workspace):
    workspace = each_workspace
    await workspace.run(ODD_FILES)
    before = await workspace.run(LISTING)
    snapshot = await take(workspace, name="odd")
    untouched = await workspace.run(LISTING)
    await workspace.run("chmod -R u+rwX .; rm -rf ./*; echo later >later")
    job = await workspace.start("sleep 600")

    answer = (await workspace.ask("POST", f"/snapshots/{snapshot}/restore")).json()

    assert before == untouched == await workspace.run(LISTING)
    assert (answer["success"], bool(answer["notice"])) == (True, True)
    assert (await workspace.read(job))["stopReason"] == "restored"
    assert (await workspace.get("/snapshots")).json()["snapshots"][0]["size"] < MIB // 10


async def test_a_snapshot_is_of_one_moment_and_programs_go_on(each_workspace):
    workspace = each_workspace
    await workspace.run("mkdir -p a z; for n in b m y; do head -c 9M /dev/urandom >$n; done")
    job = await workspace.start(WRITER, language="python")
    await workspace.run("until [ -s z/last ]; do sleep 0.05; done")
    async with workspace.socket("/shell") as shell:
        await shell.send(b"echo $((6*7)); head -1 | rev\n")
        await read_until(shell, "42")
        snapshot = await take(workspace)
        await shell.send(b"abc\n")
        assert "Stopped" not in await read_until(shell, "cba")
    await workspace.run('n=$(cat z/last); while [ "$n" = "$(cat z/last)" ]; do :; done')
    assert (await workspace.read(job))["status"] == "running"

    await workspace.ask("POST", f"/snapshots/{snapshot}/restore")

    first, last = map(int, (await workspace.run("cat a/first; echo; cat z/last")).split())
    assert first - last in (0, 1)


async def test_a_path_that_could_not_be_restored_is_refused_at_once(service):
    workspace = await buy(service)
    await workspace.run("for n in {1..21}; do mkdir $(printf %0200d 0); cd 0*; done")

    assert (await workspace.ask("POST", "/snapshots")).status_code == 400
    assert await listed(workspace) == []
    await workspace.remove()


async def test_a_fork_has_the_files_and_the_size_and_is_charged_once(service):
    (_, key), (_, other) = await service.agent(), await service.agent(funds=PRICE * 2)
    asked = {"tier": "basic", "diskMiB": 576.0}
    bought = (await service.http.post("/api/workspaces", json=asked, headers=key)).json()
    first = WorkspaceClient(bought["url"], service.http)
    await first.run("fallocate -l 576M all; rm all; head -c 70M /dev/zero >large; echo one >note")
    snapshot, once = await take(first), other | {"Idempotency-Key": "fork"}

    too_small = await fork(service, other, snapshot, diskMiB=64)
    unknown = await fork(service, other, "snap_" + "0" * 32)
    answers = [(await fork(service, once, snapshot)).json() for _ in range(2)]
    second = WorkspaceClient(answers[1]["url"], service.http)
    await second.run("echo two >>note")

    assert (too_small.status_code, unknown.status_code) == (400, 404)
    assert (answers[0]["tier"], answers[0]["diskMiB"]) == ("basic", 576)
    assert (await first.run("cat note"), await second.run("cat note")) == ("one\n", "one\ntwo\n")
    assert await balance(service, other) == pytest.approx(0.1 - 0.055)
    extended = await service.http.post(f"/api/workspaces/{bought['workspaceId']}/extend")
    assert extended.json()["accepts"][0]["maxAmountRequired"] == "55000"
    assert (await second.ask("POST", f"/snapshots/{snapshot}/restore")).status_code == 404
    await asyncio.gather(first.remove(), second.remove())
    assert (await fork(service, key, snapshot)).status_code == 404


async def test_a_new_url_changes_the_ids(service):
    _, key = await service.agent()
    bought = (
        await service.http.post("/api/workspaces", json={"tier": "basic"}, headers=key)
    ).json()
    leaked = await take(WorkspaceClient(bought["url"], service.http))

    route = f"/api/agents/me/workspaces/{bought['workspaceId']}/url"
    now = WorkspaceClient((await service.http.post(route, headers=key)).json()["url"], service.http)

    assert (await fork(service, key, leaked)).status_code == 404
    [current] = await listed(now)
    assert (await now.ask("POST", f"/snapshots/{current}/restore")).status_code == 200
    await now.remove()


@pytest.mark.parametrize("damage", ["cut", "changed", "gone"])
async def test_a_damaged_snapshot_changes_nothing_and_costs_nothing(start_service, damage):
    service = await start_service()
    workspace, (_, key) = await buy(service), await service.agent(funds=PRICE)
    await workspace.run("head -c 5M /dev/urandom >data; echo old >note")
    snapshot = await take(workspace)
    await workspace.run("echo new >note")
    [file] = service.settings.data_dir.glob("workspaces/*.snapshot")
    content = file.read_bytes()
    file.write_bytes(content[:MIB] + (bytes(9) + content[MIB + 9 :]) * (damage == "changed"))
    if damage == "gone":
        file.unlink()
    before = files_of(service)

    restored = await workspace.ask("POST", f"/snapshots/{snapshot}/restore")
    forked = await fork(service, key, snapshot)

    assert status_and_code(restored) == (410, "snapshot_missing")
    assert status_and_code(forked) == (409, "unfulfillable")
    assert (await workspace.run("cat note"), await balance(service, key)) == ("new\n", 0.05)
    assert files_of(service) == before


async def test_snapshots_count_in_the_budget_and_give_their_room_back(start_service, monkeypatch):
    service = await start_service()
    workspace = await buy(service)
    await workspace.run("head -c 20M /dev/urandom >data")
    monkeypatch.setattr(disk_space, "share", lambda _: 2 * 135 * MIB)
    first = await take(workspace)

    refused = await workspace.ask("POST", "/snapshots")
    await workspace.ask("DELETE", f"/snapshots/{first}")
    second = await take(workspace)
    monkeypatch.setattr(snapshots, "MAX_SNAPSHOTS", 1)

    assert (refused.status_code, await listed(workspace)) == (409, [second])
    assert status_and_code(await workspace.ask("POST", "/snapshots")) == (409, "too_many_snapshots")
    await workspace.remove()
    assert files_of(service) == []


@pytest.mark.slow
@pytest.mark.parametrize("doing", ["snapshot", "restore"])
async def test_a_crash_in_the_middle_leaves_one_whole_state(isolation, tmp_path, doing):
    drafts = tmp_path / "data/workspaces/drafts.d"
    async with by_command(isolation, tmp_path) as (workspace, server):
        await workspace.run("head -c 200M /dev/urandom >data; echo old >note; sync")
        route = (
            f"/snapshots/{await take(workspace)}/restore" if doing == "restore" else "/snapshots"
        )
        await workspace.put("note", "new\n")
        asking = asyncio.ensure_future(workspace.ask("POST", route))
        while not (os.listdir(drafts) or asking.done()):
            await asyncio.sleep(0.002)
        server.kill()
        await asyncio.gather(asking, return_exceptions=True)

    async with by_command(isolation, tmp_path) as (workspace, _):
        assert await workspace.run("cat note; stat -c %s data") == f"new\n{200 * MIB}\n"
        assert (len(await listed(workspace)), os.listdir(drafts)) == (doing == "restore", [])


async def test_snapshots_are_in_a_backup(start_service, tmp_path):
    service = await start_service()
    workspace = await buy(service)
    await workspace.put("note", "saved")
    snapshot = await take(workspace)
    await workspace.put("note", "later")

    assert (await service.command("backup", tmp_path / "backup")).returncode == 0
    restore(tmp_path / "backup", None, tmp_path / "restored", quietly)

    again = await start_service(data_dir=tmp_path / "restored", pay_to=service.settings.pay_to)
    there = WorkspaceClient(workspace.url.replace(service.url, again.url), again.http)
    (await there.ask("POST", f"/snapshots/{snapshot}/restore")).raise_for_status()
    assert (await there.get("/fs/note")).text == "saved"


async def test_the_command_line_has_them(service):
    _, key = await service.agent()
    env = variables(url=service.url, api_key=api_key(key))

    async def command(*words):
        done = await asyncio.to_thread(run_command, ["workspaces", *words], env)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    first = await command("buy", "--tier", "basic")
    await command("run", "--no-stdin", "echo one >note")
    snapshot = await command("snapshot", "--name", "before")
    await command("run", "--no-stdin", "echo two >note")
    assert (await command("snapshots")).startswith(snapshot)
    await command("restore", "--yes", snapshot)
    assert await command("run", "--no-stdin", "cat note") == "one"
    second = await command("buy", "--from", snapshot)
    assert await command("run", "--no-stdin", "cat note") == "one"
    await command("snapshots", first, "--delete", snapshot)
    assert await command("snapshots", first) == ""
    await asyncio.gather(*(command("remove", "--yes", each) for each in (first, second)))


async def test_a_file_can_be_moved(local):
    await local.put("from/a", "text")

    moved = await local.ask("POST", "/fs/from", params={"moveTo": "to/here"})
    outside = await local.ask("POST", "/fs/to", params={"moveTo": "/tmp/x"})

    assert (moved.json()["path"], outside.status_code) == ("/sandbox/to/here", 404)
    assert await local.run("cat /home/user/to/here/a; ls -d from 2>/dev/null; true") == "text"


@pytest.mark.parametrize(
    ("language", "first", "second"),
    [
        ("bash", "f() { echo \"$x\"; }; x='4\\2'; x=${x/\\\\/}\ncd /tmp", "[ $PWD = /tmp ] && f"),
        ("typescript", "import os from 'os'; const x: number = 42", "os.EOL && (x as number)"),
    ],
)
async def test_a_session_keeps_its_state_through_an_interrupt(local, language, first, second):
    forever = "sleep 60; echo late" if language == "bash" else "while (true) {}"
    await local.cell(first, language, language=language)

    stopped = await local.cell(forever, language, timeoutSecs=0.5)

    assert (stopped["status"], stopped["stdout"], stopped["stateLost"]) == ("timeout", "", False)
    assert (await local.cell(second, language))["stdout"] == "42\n"


@pytest.mark.parametrize("by", ["key", "wallet"])
async def test_a_forks_retry_is_answered_after_its_snapshot_is_gone(service, by):
    workspace = await buy(service)
    snapshot, (_, key), wallet = await take(workspace), await service.agent(), service.wallet()

    async def order(name):
        payer = key if by == "key" else wallet.pay(PRICE)
        return await fork(service, payer | {"Idempotency-Key": name}, snapshot)

    first = (await order("once")).json()
    await workspace.ask("DELETE", f"/snapshots/{snapshot}")
    again, other = await order("once"), await order("other")

    assert again.json()["workspaceId"] == first["workspaceId"]
    assert status_and_code(other) == (404, "not_found")
    await service.http.delete(again.json()["url"], headers={"X-Confirm": "remove"})
