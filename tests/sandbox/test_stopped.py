"""What a program wrote comes back, however it ended."""

import pytest

from tests.support import sandboxes

WRITE = "echo kept >out/a; echo written\n"


def files_of(outcome):
    return {file.path: file.content for file in outcome.files}


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("yes", "output_limit"),
        ("trap '' TERM INT HUP; setsid yes >&2 & yes", "output_limit"),
        (f'python -c "{sandboxes.A_LITTLE_TOO_MUCH_MEMORY}"', "memory_limit"),
        ("kill -SEGV $$", "error"),
    ],
)
async def test_files_come_back_after_a_limit_or_a_crash(checked_runner, ending, status):
    outcome = await checked_runner.run(WRITE + ending, "bash")

    assert (outcome.status, files_of(outcome), outcome.omitted) == (status, {"out/a": "kept\n"}, [])


@pytest.mark.parametrize("ending", ["sleep 300 & sleep 300", "kill -STOP $$"])
async def test_files_come_back_after_the_time_limit(checked_runner, ending):
    outcome = await checked_runner.run(WRITE + ending, "bash", seconds=3)

    assert (outcome.status, outcome.exit_code, outcome.output) == ("timeout", 137, "written\n")
    assert (files_of(outcome), outcome.omitted) == ({"out/a": "kept\n"}, [])


async def test_files_come_back_from_a_program_that_used_up_its_processes(checked_runner):
    code = f"{sandboxes.A_FEW_TOO_MANY_PROCESSES}\n    open('out/a', 'w').write('kept')"

    assert files_of(await checked_runner.run(code)) == {"out/a": "kept"}


async def test_files_come_back_from_a_program_that_is_stopped_with_no_process_left(runner):
    code = f"{sandboxes.A_FEW_TOO_MANY_PROCESSES}\n    open('out/a', 'w').write('kept')\n"

    outcome = await runner.run(code + "    while True: print('a' * 1000)")

    assert (outcome.status, files_of(outcome)) == ("output_limit", {"out/a": "kept"})


async def test_a_name_that_starts_with_two_dots_comes_back(checked_runner):
    assert files_of(await checked_runner.run("echo kept >out/..a", "bash")) == {"out/..a": "kept\n"}


@pytest.mark.parametrize("language", ["python", "javascript", "bash"])
async def test_what_a_program_prints_does_not_set_its_status(checked_runner, language):
    words = "FATAL ERROR: JavaScript heap out of memory. MemoryError. Killed. Timed out."
    code = {
        "python": f"raise SystemExit('{words}')",
        "javascript": f"console.error('{words}'); process.exit(134)",
        "bash": f"echo '{words}' >&2; exit 137",
    }
    assert (await checked_runner.run(code[language], language)).status == "error"
