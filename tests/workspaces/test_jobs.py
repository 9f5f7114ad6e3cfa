"""/exec in the background, and /exec/jobs."""

import weakref

import pytest

from app.workspaces import jobs
from app.workspaces.guest import processes
from harness.services import eventually
from tests.workspaces import clients
from tollbox.contract.commands import CommandResult


async def test_a_job_is_read_from_an_offset_written_to_and_waited_for(each_workspace):
    job = await each_workspace.start(
        'echo "$ASK"; read a; echo "hi $a" >&2; cat; exit 3', env={"ASK": "ž?"}
    )
    asking = await each_workspace.read_until(job, "?\n")

    await each_workspace.ask("POST", f"{job}/stdin", json={"stdin": "me\n"})
    await each_workspace.ask("POST", f"{job}/stdin", json={"close": True})
    ended = await each_workspace.read(job, offset=asking["nextOffset"], waitSecs=60)

    assert (asking["status"], asking["exitCode"], asking["nextOffset"]) == ("running", None, 4)
    assert (ended["status"], ended["exitCode"], ended["output"]) == ("error", 3, "hi me\n")
    assert (await each_workspace.read(job, limit=1))["output"] == "ž"
    assert (await each_workspace.read(job, offset=1, limit=1))["output"] == "?"
    late = await each_workspace.ask("POST", f"{job}/stdin", json={"stdin": "more"})
    assert (late.status_code, late.json()["code"]) == (409, "stdin_closed")


@pytest.mark.parametrize(
    ("query", "code"), [("", 137), ("?signal=SIGTERM", 7), ("?signal=TERM", 7)]
)
async def test_a_kill_ends_a_job_and_what_it_started(each_workspace, query, code):
    job = await each_workspace.start(
        "trap 'exit 7' TERM; timeout 99 sh -c 'echo began; sleep 64' & wait"
    )
    await each_workspace.read_until(job, "began")

    killed = (await each_workspace.ask("DELETE", job + query)).json()

    assert (killed["status"], killed["exitCode"]) == ("killed", code)
    assert killed in (await each_workspace.get("/exec/jobs")).json()["jobs"]
    await each_workspace.run("while pgrep -f '^sleep 64'; do sleep 0.1; done", timeoutSecs=30)


def test_a_jobs_shell_is_signalled_before_the_groups_that_it_waits_for(monkeypatch):
    signalled = []
    monkeypatch.setattr(processes, "in_session", lambda _: {7: 7, 8: 8, 9: 8, 10: 10})
    monkeypatch.setattr(processes, "stop", lambda group, _: signalled.append(group))

    processes.stop_all(7)

    assert (signalled[0], sorted(signalled[1:])) == (7, [8, 10])


async def test_a_job_may_print_without_end_and_its_last_part_is_kept(local):
    job = await local.start("seq 1000000")

    state = await local.read(job, waitSecs=60)

    assert (state["status"], len(state["output"])) == ("ok", jobs.KEPT_BYTES)
    assert state["output"].endswith("\n1000000\n")
    assert state["missed"] + jobs.KEPT_BYTES == state["nextOffset"] == 6_888_896


async def test_a_cell_as_a_job_has_a_cells_fields_even_when_they_are_empty(local):
    cell = await local.read(await local.start("pass", session="quiet"), waitSecs=60)
    command = await local.read(await local.start("true"), waitSecs=60)

    own = {
        "session": "quiet",
        "exception": None,
        "files": [],
        "omittedFiles": [],
        "stateLost": False,
    }
    assert {name: cell[name] for name in cell.keys() - command.keys()} == own
    assert (command["output"], command["nextOffset"], command["outputSize"]) == ("", 0, 0)


async def test_a_job_has_a_time_limit_only_if_it_asks(local):
    state = await local.read(await local.start("sleep 60", timeoutSecs=0.2), waitSecs=60)

    assert state["status"] == "timeout"
    assert "0.2 s" in state["output"]


async def test_input_that_is_not_read_is_refused_and_does_not_hold_up_a_kill(local):
    job, body = await local.start("sleep 60"), {"stdin": "a" * 2**20}

    replies = [await local.ask("POST", f"{job}/stdin", json=body) for _ in range(4)]

    assert (replies[0].status_code, replies[-1].status_code) == (200, 429)
    assert (await local.ask("DELETE", job)).json()["status"] == "killed"


async def test_an_ended_job_lets_go_of_its_process_and_so_of_unread_input():
    processes = weakref.WeakSet()

    async def run(controls):
        controls.send_signal = controls.send_input = lambda *_: None
        processes.add(controls.send_input)
        return CommandResult(stdout="", stderr="", exit_code=0, language="shell", status="ok")

    job = jobs.Job("", run)
    await job.wait(60)

    assert (job.describe().status, len(processes)) == ("ok", 0)


async def test_a_job_keeps_the_workspace_awake_and_its_result_outlasts_the_stop(
    isolation, tmp_path
):
    async with clients.local(isolation, tmp_path, workspace_idle_minutes=0.005) as workspace:
        job = await workspace.start("sleep 1.5; echo done")
        await eventually(workspace.is_stopped)

        state = await workspace.read(job)

        assert (state["status"], state["output"]) == ("ok", "done\n")
        assert await workspace.is_stopped()


async def test_a_job_ends_with_the_workspaces_time_and_says_so(service):
    workspace = await clients.buy(service)
    await workspace.leave_seconds(service, 3)

    state = await workspace.read(await workspace.start("sleep 600"), waitSecs=60)

    assert (state["status"], state["stopReason"]) == ("stopped", "time_spent")


async def test_past_the_most_jobs_an_ended_one_is_forgotten_or_the_new_one_refused(local):
    ended = await local.start("true")
    await local.read(ended, waitSecs=60)
    for _ in range(jobs.MAX_JOBS):
        await local.start("sleep 60")

    refused = await local.exec("true", background=True)

    assert (refused.status_code, (await local.get(ended)).status_code) == (429, 404)
    await local.ask("POST", "/restart")


async def test_a_mistake_is_named_and_leaves_no_job(local):
    job = await local.start("true")

    no_folder = await local.exec("echo stray", background=True, cwd="missing")
    no_offset = await local.get(f"{job}?offset=-1")

    unknown = {"note": 1, "x" * 41: 1}
    assert (await local.read(job, **unknown))["ignoredFields"] == ["note", "x" * 40]
    assert (no_folder.status_code, no_offset.status_code) == (400, 400)
    assert "offset" in no_offset.json()["message"]
    assert "stray" not in (await local.get("/exec/jobs")).text
