"""The server stays within the memory that is set aside for it, whatever programs print."""

import asyncio
import re
from pathlib import Path

import pytest

from app.units import MIB
from harness.services import Service, as_process, on_chain, program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.mark.parametrize(
    ("byte", "more"),
    [(r"\0", {"receipt": True, "note": "an ignored field"}), (r"\377", {})],
    ids=["NUL", "invalid"],
)
async def test_eight_of_the_largest_outputs_at_once_fit_in_512_mib(chain, tmp_path, byte, more):
    given = on_chain(chain, tmp_path / "data", slots=64, pool_mib=0)
    job = program(rf"head -c {8 * MIB} /dev/zero | tr '\0' '{byte}'", "bash", "premium", **more)
    service = Service(chain, given)

    async def size_of_answer(key):
        async with service.http.stream("POST", "/api/execute", json=job, headers=key) as reply:
            return sum([len(chunk) async for chunk in reply.aiter_raw()])

    with as_process(["dev"], given, tmp_path / "log") as server:
        _, key = await service.agent()
        sizes = await asyncio.gather(*(size_of_answer(key) for _ in range(8)))
        status = Path(f"/proc/{server.pid}/status").read_text()

    print(re.search(r"VmHWM:\s*(\d+)", status)[0])
    assert min(sizes) > 48 * MIB
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10 < 512 * MIB
