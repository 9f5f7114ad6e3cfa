"""Each limit, shown with a bounded program. These also run on cgroup v2, under emulation."""

import asyncio

import pytest

from app.sandbox.languages import LANGUAGES
from app.sandbox.tiers import TIERS
from app.units import MIB
from tests.support import sandboxes
from tests.support.sandboxes import BASIC


@pytest.mark.parametrize(
    ("language", "version"),
    [("python", r"3.11."), ("bash", "5."), ("javascript", "2"), ("typescript", "2")],
)
async def test_each_language_runs(runner, language, version):
    outcome = await runner.run(LANGUAGES[language].prints_version, language)
    assert (outcome.status, outcome.exit_code, outcome.stderr) == ("ok", 0, "")
    assert outcome.stdout.startswith(version)


async def test_memory_is_the_tiers(runner):
    too_much = await runner.run(f"print('before'); {sandboxes.A_LITTLE_TOO_MUCH_MEMORY}")
    fits = await runner.run(sandboxes.A_LITTLE_TOO_MUCH_MEMORY, tier=TIERS["standard"])
    assert (too_much.status, too_much.stdout) == ("memory_limit", "before\n")
    assert fits.status == "ok"
    assert BASIC.memory < fits.memory_peak < TIERS["standard"].memory


async def test_exiting_with_137_is_not_running_out_of_memory(runner):
    outcome = await runner.run("raise SystemExit(137)")
    assert (outcome.status, outcome.exit_code) == ("error", 137)


async def test_processes_are_the_tiers(runner):
    assert (
        BASIC.processes - 8
        <= await runner.saw(sandboxes.A_FEW_TOO_MANY_PROCESSES)
        < BASIC.processes
    )


async def test_disk_is_the_tiers(runner):
    assert BASIC.disk - MIB < await runner.saw(sandboxes.A_LITTLE_TOO_MUCH_DISK) <= BASIC.disk


async def test_cpu_is_the_tiers(runner):
    # Load on the machine can only lower this share.
    share = await runner.saw("""
        import time
        wall, cpu = time.monotonic(), time.process_time()
        while time.monotonic() - wall < 2:
            pass
        print((time.process_time() - cpu) / (time.monotonic() - wall))
    """)
    assert share < BASIC.cpu * 1.2


async def test_time_runs_out_and_what_was_printed_is_kept(runner):
    outcome = await runner.run("echo before; sleep 60; echo after", "bash", seconds=5)
    assert (outcome.status, outcome.exit_code, outcome.output) == ("timeout", 137, "before\n")
    assert outcome.milliseconds >= 4990


async def test_several_timeouts_at_once_each_get_an_answer(runner):
    outcomes = await asyncio.gather(*(runner.run("sleep 9", "bash", seconds=1) for _ in range(8)))
    assert [outcome.status for outcome in outcomes] == ["timeout"] * 8


@pytest.mark.parametrize(("extra", "status"), [(0, "ok"), (1, "output_limit")])
async def test_output_is_the_tiers(runner, extra, status):
    outcome = await runner.run(f"print('x' * {BASIC.output + extra}, end='')")
    assert (outcome.status, len(outcome.output)) == (status, BASIC.output)


async def test_there_is_no_network_but_loopback(runner):
    assert await runner.saw(sandboxes.INTERFACES) == ["lo"]


async def test_there_are_no_privileges(runner):
    status = await runner.saw("""
        import json
        lines = (line.split() for line in open("/proc/self/status"))
        print(json.dumps({words[0]: words[1] for words in lines if words[1:]}))
    """)
    assert {status[f"Cap{kind}:"] for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
    assert (status["Uid:"], status["NoNewPrivs:"], status["Seccomp:"]) == ("1000", "1", "2")


async def test_only_scratch_space_is_writable(runner):
    script = 'while read -r _ at _; do true >"$at/probe" && echo "$at"; done </proc/mounts'
    writable = set((await runner.run(script, "bash")).stdout.split())
    assert writable - {"/dev/mqueue"} == {"/tmp", "/dev/shm"}
