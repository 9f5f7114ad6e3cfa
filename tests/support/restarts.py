"""Kills a real server while programs run in it, and checks what remains after a restart."""

import asyncio
import os
import secrets

from harness.services import Service, as_process, eventually, on_chain, program
from tests.support import leftovers


async def check_nothing_survives_kill_9(isolation, chain, folder, callers):
    """Each of `callers` is called as `await caller(service, key, command)`, to run `command`."""
    given = on_chain(chain, folder / "data", backend=isolation.backend, pool_mib=16)
    service, name = Service(chain, given), f"sleep-{secrets.token_hex(4)}"
    command = f"cp /bin/sleep /tmp/{name}; /tmp/{name} 300"
    with as_process(["dev"], given, folder / "log", forked=True) as killed:
        _, key = await service.agent()
        calls = asyncio.gather(
            *(call(service, key, command) for call in callers), return_exceptions=True
        )
        await eventually(lambda: len(leftovers.processes_named(name)) == len(callers), 90)
        assert leftovers.boxes_of(killed.pid, isolation)
        users = leftovers.uids_named(name)
        killed.kill()
        await calls

    with as_process(["dev"], given, folder / "log", forked=True):
        assert leftovers.processes_named(name) == []
        assert leftovers.boxes_of(killed.pid, isolation) == []
        await eventually(lambda: not leftovers.mounts_under(folder))
    assert 0 not in users
    if isolation.backend == "native" and os.geteuid() == 0:
        assert len(set(users)) == len(callers)


async def in_a_run(service, key, command):
    await service.execute(program(command, "sh", "standard"), key)
