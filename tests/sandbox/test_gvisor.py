"""gVisor as Docker's runtime, by one setting."""

import pytest
from msgspec.structs import replace

from app.sandbox.languages import LANGUAGES
from tests.conftest import isolation
from tests.rig.services import program
from tests.rig.trials import A_FEW_TOO_MANY_PROCESSES, BASIC, trials_on

pytestmark = [pytest.mark.docker, pytest.mark.timeout(600)]


async def test_the_limits_hold_and_files_come_back():
    async with trials_on(isolation("gvisor")) as trials:
        roomy = replace(BASIC, name="roomy", memory=4 * BASIC.memory, processes=16)
        forks = await trials.run(A_FEW_TOO_MANY_PROCESSES, tier=roomy)
        # Older releases of gVisor have no limit of their own, and die at the host's.
        assert forks.status == "error" or int(forks.stdout) < roomy.processes
        await trials.prove_other_limits()
        outcome = await trials.run("open('out/a', 'w').write(input()); exit(3)", stdin=b"b")
    assert (outcome.exit_code, [file.content for file in outcome.files]) == (3, ["b"])


async def test_paid_calls_run_on_gvisors_kernel(open_shop):
    shop = await open_shop(walls=isolation("gvisor"))
    wallet = shop.wallet()
    for name, language in LANGUAGES.items():
        reply = await shop.execute(program(language.prints_version, name, "standard"), wallet.pay())
        assert reply.json()["status"] == "ok"
    kernel = await shop.execute(program("uname -r", "bash"), wallet.pay())
    assert kernel.json()["output"] == "4.4.0\n"  # What gVisor says on any host.
