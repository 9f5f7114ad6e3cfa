import pytest

from tests.support.restarts import check_nothing_survives_kill_9, in_a_run


async def in_a_workspace(service, key, command):
    bought = await service.http.post("/api/workspaces", json={"tier": "basic"}, headers=key)
    await service.http.post(f"{bought.json()['url']}/exec", json={"command": command})


@pytest.mark.slow
async def test_nothing_is_left_after_kill_9_and_a_restart(each_backend, chain, tmp_path):
    callers = [in_a_run, in_a_run, in_a_workspace]
    await check_nothing_survives_kill_9(each_backend, chain, tmp_path, callers)
