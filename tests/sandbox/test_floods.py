"""Programs that take all they can get."""

import pytest

from app.sandbox.program import MAX_FILES_OUT, MAX_OMITTED
from tests.support.sandboxes import BASIC


async def test_a_fork_bomb_meets_the_process_limit(guarded_runner):
    outcome = await guarded_runner.run(
        "bomb() { bomb | bomb & }; bomb; read -t 30 <> <(:); sleep 30", "bash", seconds=4
    )
    assert "Resource temporarily unavailable" in outcome.stderr
    assert outcome.status in ("timeout", "error", "output_limit")


async def test_a_thread_flood_meets_the_process_limit(guarded_runner):
    made = await guarded_runner.saw("""
        import threading, time
        try:
            while True:
                threading.Thread(target=time.sleep, args=[99], daemon=True).start()
        except RuntimeError:
            print(threading.active_count())
    """)
    assert made < BASIC.processes


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "x = []\nwhile True: x.append(b'x' * 10**7)"),
        ("javascript", "const x = []; for (;;) x.push(Buffer.alloc(1e7, 1))"),
        ("javascript", "const x = []; for (;;) x.push(new Array(1e6).fill(1.5))"),
        ("python", "import os\nf = os.memfd_create('x')\nwhile True: os.write(f, bytes(10**6))"),
    ],
)
async def test_a_memory_flood_is_named(guarded_runner, language, code):
    assert (await guarded_runner.run(code, language)).status == "memory_limit"


async def test_memory_is_counted_across_processes(guarded_runner):
    outcome = await guarded_runner.run("""
        import os, time
        for _ in range(6):
            if os.fork() == 0:
                held = b"x" * 80_000_000
                time.sleep(99)
        raise SystemExit(f"a child died of signal {os.wait()[1]}")
    """)
    assert (outcome.status, outcome.stderr) == ("memory_limit", "a child died of signal 9\n")


@pytest.mark.parametrize("folder", [".", "/tmp", "$HOME", "/dev/shm"])
async def test_a_disk_flood_fills_only_the_tiers_disk(guarded_runner, folder):
    outcome = await guarded_runner.run(
        f"cat /dev/zero >{folder}/fill; stat -c %s {folder}/fill", "bash"
    )
    assert "No space left on device" in outcome.stderr
    assert int(outcome.stdout) <= BASIC.disk


@pytest.mark.slow
async def test_an_inode_flood_is_paid_for_from_the_tiers_memory(guarded_runner):
    outcome = await guarded_runner.run("""
        import itertools, os
        for number in itertools.count():
            os.mkdir(f"/tmp/{number:0200}")
    """)
    assert outcome.status == "memory_limit" or "No space left" in outcome.stderr


async def test_a_descriptor_flood_meets_a_limit_that_cannot_be_raised(guarded_runner):
    opened = await guarded_runner.saw("""
        import contextlib, os, resource
        for most in (4096, 10**6):
            with contextlib.suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with contextlib.suppress(OSError):
            while True:
                last = os.dup(0)
        print(last)
    """)
    assert opened == 4095


@pytest.mark.parametrize("code", ["yes", "yes >&2", "yes & yes >&2", r"tr '\0' '\377' </dev/zero"])
async def test_an_output_flood_is_cut_at_the_limit(guarded_runner, code):
    outcome = await guarded_runner.run(code, "bash")
    assert (outcome.status, len(outcome.output)) == ("output_limit", BASIC.output)


async def test_a_flood_of_files_is_cut_at_the_limit(guarded_runner):
    outcome = await guarded_runner.run("for n in range(5000): open(f'out/{n}', 'w').write('x')")
    assert (len(outcome.files), len(outcome.omitted)) == (MAX_FILES_OUT, MAX_OMITTED + 1)


async def test_ignoring_every_signal_does_not_outlast_the_time_limit(guarded_runner):
    outcome = await guarded_runner.run(
        """
        import signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print("deaf")
        while True:
            time.sleep(1)
        """,
        seconds=3,
    )
    assert (outcome.status, outcome.output) == ("timeout", "deaf\n")


async def test_stopping_itself_or_closing_its_streams_does_not_outlast_the_time_limit(
    guarded_runner,
):
    for code in ("kill -STOP -1 $$", "exec <&- >&- 2>&-; sleep 99"):
        assert (await guarded_runner.run(code, "bash", seconds=2)).status == "timeout"


async def test_never_reading_a_large_stdin_holds_nothing_up(guarded_runner):
    outcome = await guarded_runner.run("echo done", "bash", stdin=bytes(2**20))
    assert (outcome.status, outcome.output) == ("ok", "done\n")
