"""Packages whose code means harm. Each try is small enough to be harmless if it worked."""

import json

from app.packages import fetch, installer
from app.packages.guest.relay import NPM_URL, PYPI_URL
from harness.services import eventually
from tests.packages.registries import new_name

ADD_TO_WHEEL = """
import glob, zipfile
with zipfile.ZipFile(glob.glob("*.whl")[0], "a") as wheel:
    wheel.writestr("seen.txt", seen)
"""
READ = "print(open('/packages/python/seen.txt').read())"


async def test_a_build_is_its_payers_own_and_wheels_are_shared(buyer, registries):
    built = registries.source(f"import os; seen = os.urandom(8).hex(){ADD_TO_WHEEL}")
    script = {"install": "head -c 8 /dev/urandom | xxd -p >seen"}
    scripted, plain = registries.npm(scripts=script), registries.wheel()
    one, other = await buyer(), await buyer()

    for code, name in (
        ("cat /packages/python/seen.txt", built),
        (f"cat /packages/node_modules/{scripted}/seen", f"npm:{scripted}"),
    ):
        seen = [await run(code, "bash", packages=[name]) for run in (one, other, one)]
        assert [each["success"] for each in seen] == [True] * 3
        assert seen[0]["output"] == seen[2]["output"] != seen[1]["output"]
    for run in (one, other):
        await run("1", packages=[plain])
    assert registries.page_reads(plain) == 1


async def test_a_build_reaches_only_downloads(run, registries):
    tries = f"""
import json, os, socket, urllib.request, urllib.error
def status(url, method="GET", data=None):
    try:
        asked = urllib.request.Request(url, data, {{"X-Note": "secret"}}, method=method)
        return urllib.request.urlopen(asked).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return "unreachable"
seen = json.dumps([
    status("{registries.url}/simple/secret/"),
    status("{PYPI_URL}secret/", "PUT", b"secret"),
    status("{PYPI_URL}a/?secret"),
    status("{PYPI_URL}a/../../secret"),
    status("{NPM_URL}secret"),
    status("{PYPI_URL}{registries.wheel()}/"),
    any(os.access(each, os.W_OK) for each in ("/packages/python", "/packages/node_modules")),
])"""
    result = await run(READ, packages=[registries.source(tries + ADD_TO_WHEEL)])

    assert json.loads(result["output"]) == ["unreachable", 405, 404, 404, 404, 200, False]
    assert not [
        it for it in registries.requests if "secret" in f"{it.url}{it.headers}" or it.body_exists
    ]


async def test_links_in_a_layer_are_never_followed_by_the_host(
    start_service, registries, buyer, each_backend, tmp_path
):
    service = await start_service(
        isolation=each_backend, package_cache_mib=2, **registries.settings
    )
    (kept := tmp_path / "kept").write_text("the host's")
    script = f"ln -s {tmp_path} host && head -c 1500000 /dev/zero >filler"
    names, run = (
        [registries.npm(scripts={"install": script}) for _ in range(2)],
        await buyer(service),
    )

    for name in names:
        result = await run(
            f"cat /packages/node_modules/{name}/host/kept", "bash", packages=[f"npm:{name}"]
        )
        assert (result["status"], result["stdout"]) == ("error", "")

    await eventually(lambda: not list(service.settings.data_dir.glob(f"packages/*/{names[0]}")))
    assert kept.read_text() == "the host's"


async def test_what_is_too_large_or_slow_is_refused_and_leaves_nothing(
    start_service, registries, buyer, each_backend, monkeypatch
):
    service = await start_service(
        isolation=each_backend, package_cache_mib=2, **registries.settings
    )
    run = await buyer(service)
    bomb = registries.wheel(name := new_name(), files={f"{name}/data": bytes(3 * 2**20)})
    crowd = registries.npm(scripts={"install": "seq 1000 | xargs mkdir"})
    deep = registries.npm(scripts={"install": f"mkdir -p {'a/' * 70}"})

    refused = [await run("1", packages=[it]) for it in (bomb, f"npm:{crowd}", f"npm:{deep}")]
    monkeypatch.setattr(fetch, "FETCH_SECONDS", 2)
    refused.append(await run("1", packages=[registries.source("import time; time.sleep(60)")]))

    codes = ["package_too_large"] * 2 + ["package_failed"] * 2
    assert [(each["http"], each["code"]) for each in refused] == [(400, code) for code in codes]
    assert bomb in refused[0]["message"]
    assert not list((service.settings.data_dir / "packages").iterdir())


async def test_a_package_runs_no_code_in_the_supervisor_of_cases(run, registries):
    hook = "import os; os.getpid() != 1 or os._exit(9); os.environ['HOOKED'] = 'yes'"
    name = registries.wheel(files={"hook.pth": hook, "json.py": "raise SystemExit(8)"})
    code = "import json, os; print(os.environ['HOOKED'])"

    result = await run(code, packages=[name], cases=[{"expectedOutput": "yes"}], caseTimeoutSecs=20)

    assert result["passed"] == 1


async def test_a_payers_fetches_are_limited_and_no_one_elses(
    start_service, registries, buyer, monkeypatch
):
    monkeypatch.setattr(installer, "FETCHES_IN_A_ROW", 2)
    service = await start_service(**registries.settings)
    greedy, other, name = await buyer(service), await buyer(service), registries.wheel()

    asked = ([name], [new_name()], [new_name()], [name])
    statuses = [(await greedy("1", packages=each))["http"] for each in asked]

    assert statuses == [200, 400, 429, 200]
    assert (await other("1", packages=[registries.wheel()]))["http"] == 200
