"""E2B's own Python clients."""

import asyncio
import io
import time

import e2b
import httpx
import pytest
from e2b_code_interpreter import AsyncSandbox

from app.compat.e2b import running
from app.devnet.anvil import free_port
from app.workspaces.workspace_registry import Registry
from harness.services import api_key, eventually, in_process, on_chain
from tests.conftest import build_isolation
from tests.support.ledger import balance, differences
from tests.workspaces.e2b.conftest import point_at

RATE = 0.05 / 1800


@pytest.fixture
async def sandbox(key):
    return await AsyncSandbox.create(envs={"WHOLE": "sandbox"}, metadata={"a b": "c&d"})


async def state_of(sandbox):
    return (await sandbox.get_info()).state.value


async def test_commands_files_and_cells_on_each_backend(start_service, each_backend, monkeypatch):
    service = await start_service(isolation=each_backend)
    point_at(monkeypatch, service, (await service.agent())[1])
    sandbox = await AsyncSandbox.create()

    await sandbox.files.write("in/a.txt", "text")
    done = await sandbox.commands.run("pwd; cat ~/in/a.txt /workspace/in/a.txt; python -V >&2")
    cell = await sandbox.run_code("import os; os.getcwd(), open('in/a.txt').read()")
    [fork] = await sandbox.fork()

    assert (done.stdout, done.stderr[:6]) == ("/home/user\ntexttext", "Python")
    assert (cell.text, await fork.files.read("in/a.txt")) == ("('/home/user', 'text')", "text")
    assert (await sandbox.kill(), await sandbox.kill(), await fork.kill()) == (True, False, True)


async def test_a_command_streams_takes_input_and_is_killed(sandbox):
    seen = []
    cat = await sandbox.commands.run(
        "echo $WHOLE $OWN; cat", True, {"OWN": "x"}, stdin=True, on_stdout=seen.append
    )
    sleeper = await sandbox.commands.run("sleep 600", background=True)
    assert {each.pid for each in await sandbox.commands.list()} == {cat.pid, sleeper.pid}

    await cat.send_stdin("a" * 500_000)
    await cat.close_stdin()
    await cat.wait()

    assert "".join(seen) == "sandbox x\n" + "a" * 500_000
    assert (await sleeper.kill(), await sleeper.kill()) == (True, False)
    with pytest.raises(e2b.CommandExitException) as failed:
        await sandbox.commands.run("echo no >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stderr) == (3, "no\n")
    with pytest.raises(e2b.TimeoutException):
        await sandbox.commands.run("sleep 600", timeout=0.5)


async def test_a_terminal(sandbox):
    screen = []
    terminal = await sandbox.pty.create(e2b.PtySize(rows=24, cols=80), screen.append)

    await sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=101))
    await sandbox.pty.send_stdin(terminal.pid, b"stty size; seq 20000; exit\n")
    await terminal.wait()

    assert {b"31 101", b"20000"} <= {
        it.rpartition(b"\r")[2] for it in b"".join(screen).split(b"\r\n")
    }


async def test_files(sandbox):
    files, large, changes = sandbox.files, bytes(range(256)) * 20_000, []
    assert (await files.make_dir("d/e"), await files.make_dir("d/e")) == (True, False)
    await files.watch_dir("d", changes.append, recursive=True)

    await files.write_files([{"path": "d/e/ž 1", "data": large}, {"path": "/tmp/t", "data": ""}])
    await files.write("~/d/z", io.BytesIO(large), gzip=True, metadata={"by": "me"})
    moved = await files.rename("d/z", "d/y")
    await files.remove("absent")

    assert await files.read("d/e/ž 1", "bytes") == await files.read("d/y", "bytes") == large
    assert (moved.path, moved.size, moved.metadata) == ("/home/user/d/y", len(large), {"by": "me"})
    assert [each.name for each in await files.list("d", depth=2)] == ["e", "ž 1", "y"]
    assert (await files.read("/tmp/t"), "root" in await files.read("/etc/passwd")) == ("", True)
    await eventually(lambda: {"e/ž 1", "z", "y"} == {each.name for each in changes})
    async with httpx.AsyncClient(trust_env=False) as http:
        signed = sandbox.download_url("d/y")
        assert (await http.get(signed)).content == large
        assert (await http.get(signed.replace("Fy&", "Fx&"))).status_code == 401
        assert (await http.post(signed, content="other")).status_code == 401
    with pytest.raises(e2b.FileNotFoundException):
        await files.read("absent")
    with pytest.raises(e2b.SandboxException):
        await files.write("/usr/bin/x", "")


async def test_cells(sandbox):
    other = await sandbox.create_code_context(cwd="/tmp")
    await sandbox.run_code("import os, pandas, matplotlib.pyplot as plt; x = 41")

    rich = await sandbox.run_code(
        "print('\\u2028'); plt.plot([1]); plt.show(); pandas.DataFrame({'a': [x]})"
    )
    once = await sandbox.run_code("os.environ['WHOLE']", envs={"WHOLE": "cell"})
    with pytest.raises(e2b.TimeoutException):
        await sandbox.run_code("while True: pass", timeout=1)
    after = await sandbox.run_code("os.environ['WHOLE'], x + 1")
    apart = await sandbox.run_code("!pwd\nx", context=other)

    assert (rich.logs.stdout, rich.results[0].png[:5]) == (["\u2028\n"], "iVBOR")
    assert (rich.results[1].data, "<table" in rich.results[1].html) == ({"a": [41]}, True)
    assert (once.text, after.text) == ("cell", "('sandbox', 42)")
    assert (apart.logs.stdout, apart.error.name) == (["/tmp\n"], "NameError")
    assert (await sandbox.run_code("6 * (7 as number)", "ts")).text == "42"
    assert (await sandbox.files.exists("out")) is False


@pytest.mark.slow
async def test_cells_in_r(start_service, monkeypatch):
    service = await start_service(isolation=build_isolation("default", languages="all"))
    point_at(monkeypatch, service, (await service.agent())[1])
    sandbox = await AsyncSandbox.create()

    first = await sandbox.run_code(
        "x <- 41; cat('a\\n'); plot(1); Sys.getenv('A')", "r", envs={"A": "ž"}
    )
    with pytest.raises(e2b.TimeoutException):
        await sandbox.run_code("Sys.sleep(60)", "r", timeout=1)
    failed, last = [await sandbox.run_code(each, "r") for each in ("stop('no')", "x + 1")]

    assert (first.logs.stdout, first.text, first.results[1].png[:5]) == (
        ["a\n"],
        '[1] "ž"',
        "iVBOR",
    )
    assert (failed.error.value, last.text) == ("no", "[1] 42")


async def test_a_pause_keeps_the_files_and_says_that_it_lost_the_rest(service, key, sandbox):
    await sandbox.run_code("x = 1; open('kept', 'w').write('yes')")
    with pytest.raises(e2b.SandboxException):
        await sandbox.pause(mode="full")

    assert (await sandbox.pause(), await sandbox.pause()) == (True, False)
    own = {"X-API-Key": api_key(key)}
    said = await service.http.get(f"/compat/e2b/sandboxes/{sandbox.sandbox_id}", headers=own)
    assert (await sandbox.is_running(), said.json()["pauseMode"]) == (False, "filesystem")
    query = e2b.SandboxQuery(metadata={"a b": "c&d"}, state=[e2b.SandboxState.PAUSED])
    [found] = await AsyncSandbox.list(query).next_items()
    again = await AsyncSandbox.connect(found.sandbox_id)
    lost = await again.run_code("x")
    assert (await again.files.read("kept"), lost.error.name) == ("yes", "NameError")
    assert "lost its variables" in "".join(lost.logs.stderr)


async def test_a_timeout_kills_or_pauses(key):
    resumes = {"on_timeout": "pause", "auto_resume": True}
    killed, paused = await AsyncSandbox.create(), await AsyncSandbox.create(lifecycle=resumes)
    await paused.files.write("kept", "yes")

    await asyncio.gather(killed.set_timeout(1), paused.set_timeout(1))

    async def only_the_paused_is_left():
        return [it.state.value for it in await AsyncSandbox.list().next_items()] == ["paused"]

    await eventually(only_the_paused_is_left)
    assert (await paused.files.read("kept"), await state_of(paused)) == ("yes", "running")


async def test_a_timeout_does_not_take_time_that_was_bought(service, key, sandbox):
    await service.http.post(f"/api/workspaces/ws_{sandbox.sandbox_id[:32]}/extend", headers=key)

    await sandbox.set_timeout(0)

    async def is_paused():
        return await state_of(sandbox) == "paused"

    await eventually(is_paused)


async def test_a_snapshot_outlives_its_sandbox_and_its_name_means_the_newest(sandbox):
    older = await sandbox.create_snapshot(name="start")
    await sandbox.files.write("kept", "yes")
    await sandbox.create_snapshot(name="start")
    with pytest.raises(e2b.SandboxException):
        await sandbox.create_snapshot(name="base")
    await sandbox.kill()

    assert await (await AsyncSandbox.create("start")).files.read("kept") == "yes"
    assert await AsyncSandbox.delete_snapshot("start")
    for gone in ("start", older.snapshot_id):
        with pytest.raises(e2b.SandboxException):
            await AsyncSandbox.create(gone)


async def test_a_snapshot_in_use_outlives_a_paused_sandbox(start_service, monkeypatch):
    service = await start_service()
    point_at(monkeypatch, service, (await service.agent())[1])
    sandbox = await AsyncSandbox.create()
    used, _ = [await sandbox.create_snapshot() for _ in range(2)]
    await sandbox.pause()
    await (await AsyncSandbox.create(used.snapshot_id)).kill()

    with service.database() as database:
        registry, in_a_year = Registry(database, service.settings), time.time() + 365 * 86400
        assert await registry.remove(f"ws_{sandbox.sandbox_id[:32]}", in_a_year, False)

    left = await AsyncSandbox.list_snapshots().next_items()
    assert [each.snapshot_id for each in left] == [used.snapshot_id]


async def test_a_sandbox_holds_little_of_a_small_credit_or_daily_limit(service, monkeypatch):
    for funds, limit in ((5_000, None), (1_000_000, 0.005)):
        _, key = await service.agent(funds=funds)
        await service.http.patch("/api/agents/me", json={"dailyLimit": limit}, headers=key)
        point_at(monkeypatch, service, key)

        both = [await AsyncSandbox.create() for _ in range(2)]

        assert [await each.is_running() and await each.kill() for each in both] == [True, True]


async def test_what_is_not_offered_does_not_pass_for_a_missing_sandbox(sandbox):
    with pytest.raises(e2b.SandboxException, match="501"):
        await sandbox.get_metrics()


async def test_variables_that_no_program_could_get_are_refused(sandbox):
    for envs in ({"A=B": "c"}, {"A": "\0"}, {"A": "a" * 200_000}):
        with pytest.raises(e2b.SandboxException, match=r"^(400|413)"):
            await AsyncSandbox.create(envs=envs)
        with pytest.raises(e2b.InvalidArgumentException):
            await sandbox.commands.run("true", envs=envs)


async def test_credit_pays_for_the_seconds_that_it_runs(service, key, monkeypatch):
    monkeypatch.setattr(running, "SLICE_SECONDS", 1)
    started = time.monotonic()
    made = [await AsyncSandbox.create(idempotency_key="once") for _ in range(2)]
    await asyncio.sleep(2.5)
    await made[0].pause()
    most, spent = time.monotonic() - started, 1 - await balance(service, key)
    await asyncio.sleep(1.2)

    assert made[0].sandbox_id == made[1].sandbox_id
    assert 2.5 * RATE <= spent <= (most + 0.3) * RATE
    assert (1 - await balance(service, key), await differences(service)) == (spent, [])


async def test_a_sandbox_is_paused_when_its_credit_ends(service, monkeypatch):
    _, key = await service.agent(funds=290)
    point_at(monkeypatch, service, key)
    sandbox = await AsyncSandbox.create()

    async def is_paused():
        return await state_of(sandbox) == "paused"

    await eventually(is_paused)
    for refused in (sandbox.connect, AsyncSandbox.create):
        with pytest.raises(e2b.SandboxException, match="402"):
            await refused()
    assert (await balance(service, key) < RATE, await sandbox.kill()) == (True, True)


@pytest.mark.parametrize(
    "asked",
    [
        {"template": "my-template"},
        {"cpu_count": 64},
        {"network": {"allow_out": ["example.org"]}},
        {"lifecycle": {"on_timeout": {"action": "pause", "keep_memory": True}}},
    ],
)
async def test_what_cannot_be_honoured_is_refused_for_free(service, key, asked):
    with pytest.raises(e2b.SandboxException, match="This server has no"):
        await AsyncSandbox.create(**asked)

    assert await balance(service, key) == 1


async def test_only_its_key_and_its_token_open_a_sandbox(service, key, sandbox):
    _, stranger = await service.agent()
    named = {"E2b-Sandbox-Id": sandbox.sandbox_id}
    guessed = {"E2b-Sandbox-Id": sandbox.sandbox_id[:32] + "0" * 32}
    job = await sandbox.commands.run("sleep 600", background=True)

    assert (await service.http.get("/compat/e2b/files", headers=named)).status_code == 401
    assert (await service.http.get("/compat/e2b/contexts", headers=guessed)).status_code == 502
    assert not await AsyncSandbox.kill(sandbox.sandbox_id, api_key=api_key(stranger))
    with pytest.raises(e2b.InvalidArgumentException):
        await sandbox.commands.run("id", user="root")

    new = (await service.http.post("/api/agents/rotate", headers=key)).json()["apiKey"]

    with pytest.raises(e2b.TimeoutException):
        await job.wait()
    again = await AsyncSandbox.connect(sandbox.sandbox_id, api_key=f"e2b_{new.encode().hex()}")
    assert (await again.is_running(), await sandbox.is_running()) == (True, False)
    await again.kill()


async def test_installs_follow_internet_access(service, key):
    await AsyncSandbox.create(allow_internet_access=False)
    await AsyncSandbox.create()

    listed = (await service.http.get("/api/agents/me/workspaces", headers=key)).json()

    assert [each.get("installs", False) for each in listed["workspaces"]] == [True, False]


async def test_a_sandbox_goes_on_after_the_servers_restart(chain, isolation, tmp_path, monkeypatch):
    given = on_chain(chain, tmp_path)
    async with in_process(chain, isolation, given) as service:
        point_at(monkeypatch, service, (await service.agent())[1])
        await (sandbox := await AsyncSandbox.create()).files.write("kept", "yes")

    async with in_process(chain, isolation, given):
        await eventually(sandbox.is_running)
        assert await sandbox.files.read("kept") == "yes"


@pytest.mark.postgres
async def test_any_replica_serves_it(
    start_service, chain, isolation, postgres, tmp_path, monkeypatch
):
    port, shared = free_port(), {"database_url": postgres.new_database()}
    front = await start_service(**shared)
    shared |= {"pay_to": front.settings.pay_to, "public_url": front.url, "pool_mib": 0}
    given = on_chain(chain, tmp_path, port=port, private_url=f"http://127.0.0.1:{port}", **shared)
    _, key = await front.agent()
    point_at(monkeypatch, front, key)

    async with in_process(chain, isolation, given):
        made = await AsyncSandbox.create(api_url=f"http://127.0.0.1:{port}/compat/e2b")
        sandbox = await AsyncSandbox.connect(made.sandbox_id)
        await sandbox.commands.run("echo yes >kept")
        snapshot = (await sandbox.create_snapshot()).snapshot_id
        fork = await AsyncSandbox.create(snapshot)
        bought = await front.http.post("/api/workspaces", json={"from": snapshot}, headers=key)

        assert await fork.files.read("kept") == "yes\n"
        assert (await front.http.get(bought.json()["url"] + "/fs/kept")).text == "yes\n"
