"""pip, uv and npm in a workspace."""

from app.packages import gateway
from app.packages.guest.relay import NPM_URL, PYPI_URL
from harness.services import program
from tests.packages.registries import new_name


async def buy(service, **fields):
    _, key = await service.agent()
    bought = (await service.http.post("/api/workspaces", json=fields, headers=key)).json()
    path = bought["url"].removeprefix(service.settings.url)

    async def shell(command):
        return (await service.http.post(f"{path}/exec", json={"command": command})).json()

    shell.path = path
    return shell


async def test_installs_can_be_turned_on_later_and_a_failed_one_says_how(service, registries):
    shell, name = await buy(service), registries.npm(registries.wheel())
    commands = [
        f"pip install {name}",
        f"uv venv -c && uv pip install {name}",
        f"npm install {name}",
    ]

    refused, reads = [await shell(each) for each in commands], registries.page_reads(name)
    await service.http.put(f"{shell.path}/installs", json={"installs": True})
    done = [await shell(each) for each in commands]
    await service.http.post(f"{shell.path}/restart")
    used = await shell(
        f"python -c 'import {name}' && node -e 'require(\"{name}\")' && pip download {name}"
    )

    assert (reads, {"/installs" in each["stderr"] for each in refused}) == (0, {True})
    assert [each["exitCode"] for each in (*done, used)] == [0] * 4
    assert (await service.http.get(f"{shell.path}/status")).json()["installs"] is True
    await service.http.delete(shell.path, headers={"X-Confirm": "remove"})


async def test_nothing_is_published_or_sent_out(service, registries):
    shell, name = await buy(service, installs=True), registries.npm(registries.wheel())
    curl = (
        "curl -s -o /dev/null -w '%{http_code} ' --path-as-is -H 'Authorization: secret' -A secret"
    )
    tries = [
        f"{NPM_URL}{name}",
        f"-X GET -d secret {PYPI_URL}{name}/",
        f"-X PUT -d secret {NPM_URL}secret",
        f"-d secret {NPM_URL}-/npm/v1/security/audits",
        f"'{NPM_URL}{name}?secret'",
        f"{NPM_URL}{name}/-/../../secret.tgz",
        f"{NPM_URL}%2e%2e/secret",
        f"{PYPI_URL}{name}/secret.whl",
        f"--proxy {NPM_URL} {registries.url}/secret",
    ]

    result = await shell("; ".join(f"{curl} {each}" for each in tries))

    assert result["stdout"].split() == ["200"] * 2 + ["405"] * 2 + ["404"] * 5
    assert not [
        it for it in registries.requests if "secret" in f"{it.url}{it.headers}" or it.body_exists
    ]
    await service.http.delete(shell.path, headers={"X-Confirm": "remove"})


async def test_a_payers_downloads_are_limited(start_service, registries, monkeypatch):
    monkeypatch.setattr(gateway, "BURST_MIB", 0.2)
    monkeypatch.setattr(gateway, "MIB_PER_SECOND", 0.001)
    shell = await buy(await start_service(slots=4, **registries.settings), installs=True)

    result = await shell(
        f"curl -s -o /dev/null -w '%{{http_code}} ' {NPM_URL}{new_name()}[1-5] | tail -c 4"
    )

    assert result["stdout"] == "429 "


async def test_an_operator_can_turn_it_all_off(start_service):
    service = await start_service(packages=False)
    _, key = await service.agent()

    asked = await service.execute(program("1", packages=["z3-solver"]), key)
    imported = await service.execute(program("import z3"), key)
    bought = await service.http.post("/api/workspaces", json={"installs": True}, headers=key)

    assert [each.status_code for each in (asked, imported, bought)] == [400, 200, 400]
