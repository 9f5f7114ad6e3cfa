import os
import re
import resource

import pytest

from harness.services import Service, as_process, on_chain


@pytest.mark.slow
async def test_health_and_doctor_say_when_descriptors_run_out(chain, isolation, tmp_path):
    service = Service(chain, on_chain(chain, tmp_path / "data", pool_mib=0))
    with as_process(["serve"], service.given, tmp_path / "log") as server:
        async with service.http:
            in_use = len(os.listdir(f"/proc/{server.pid}/fd"))
            _, most = before = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)

            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (in_use + 20, most))

            assert (await service.health(503))["resources"]["descriptors"] != "ok"
            doctor = await service.command("doctor")
            assert re.search("FAIL +running server: .*descriptors", doctor.stdout)
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, before)
            assert (await service.health(200))["resources"] == {
                "storage": "ok",
                "descriptors": "ok",
            }
