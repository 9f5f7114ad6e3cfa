"""gVisor as Docker's runtime, by one setting."""

import pytest
from msgspec.structs import replace

from app.sandbox.languages import LANGUAGES
from harness.services import program
from tests.conftest import build_isolation
from tests.support.runs import running_on
from tests.support.sandboxes import A_FEW_TOO_MANY_PROCESSES, BASIC, open_runner

pytestmark = [pytest.mark.docker, pytest.mark.timeout(600)]


async def test_the_limits_hold_and_files_come_back():
    async with open_runner(build_isolation("gvisor")) as runner:
        roomy = replace(BASIC, name="roomy", memory=4 * BASIC.memory, processes=16)
        forks = await runner.run(A_FEW_TOO_MANY_PROCESSES, tier=roomy)
        # Older releases of gVisor have no limit of their own, and die at the host's.
        assert forks.status == "error" or int(forks.stdout) < roomy.processes
        await runner.check_other_limits()
        outcome = await runner.run("open('out/a', 'w').write(input()); exit(3)", stdin=b"b")
    assert (outcome.exit_code, [file.content for file in outcome.files]) == (3, ["b"])


async def test_paid_calls_run_on_gvisors_kernel(start_service):
    service = await start_service(isolation=build_isolation("gvisor"))
    wallet = service.wallet()
    for name, language in LANGUAGES.items():
        reply = await service.execute(
            program(language.prints_version, name, "standard"), wallet.pay()
        )
        assert reply.json()["status"] == "ok"
    kernel = await service.execute(program("uname -r", "bash"), wallet.pay())
    assert kernel.json()["output"] == "4.4.0\n"  # What gVisor says on any host.


async def test_each_case_gets_a_sandbox_of_its_own_and_cannot_forge_its_time():
    code = """
import os, struct, sys, time
print(input(), os.getpid(), os.listdir("/dev/shm"), flush=True)
open("/dev/shm/left", "w").close()
if sys.argv[1:]:
    time.sleep(0.3)
    ending = struct.pack("<BIB3?d3q", 0, 36, 0, True, False, True, 0.001, -1, -1, -1)
    try:
        os.write(os.open("/proc/1/fd/1", os.O_WRONLY), ending)
    except OSError:
        pass
"""
    cases = [{"stdin": "a", "args": ["forge"]}, {"stdin": "b"}, {"stdin": "c"}]
    async with running_on(build_isolation("gvisor"), pool_mib=0) as run:
        result = await run(code, cases=cases, caseTimeoutSecs=20)

    lines = [case["stdout"].split() for case in result["cases"]]
    assert [(word, left) for word, _, left in lines] == [("a", "[]"), ("b", "[]"), ("c", "[]")]
    assert len({pid for _, pid, _ in lines}) == 1
    assert result["cases"][0]["executionTime"] >= 300
