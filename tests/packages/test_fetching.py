"""Paid calls that need packages, from registries on loopback."""

import asyncio
import base64
import json

import pytest

from harness.services import program
from tests.packages.registries import new_name, wheel
from tollbox.contract import receipts


async def test_packages_and_their_dependencies_are_listed_under_a_receipt(service, registries):
    inner = registries.wheel()
    outer = registries.wheel(requires=[inner, "numpy"])
    registries.wheel(outer, "2.0")
    code = f"import {outer}, {inner}, numpy; print({outer}.VERSION, numpy.__file__[:5])"
    request = program(code, tier="standard", packages=[f"{outer.upper()}<2"], receipt=True)

    result = (await service.execute(request, service.wallet().pay())).json()

    assert result["output"] == "1.0 /opt/\n"
    assert result["packages"] == sorted([f"{inner}==1.0", f"{outer}==1.0"])
    receipts.verify(result, request, signer := result["receipt"]["signer"])
    with pytest.raises(receipts.ReceiptError):
        receipts.verify(result | {"packages": []}, request, signer)


async def test_a_pinned_version_wins_over_the_runtimes_for_that_call_only(run, registries):
    registries.wheel("tabulate", "0.0.1")
    registries.npm("lodash", "0.0.1")
    code = "python -c 'import tabulate as t; print(hasattr(t, \"VERSION\"))'\n"
    code += "node -p 'require(\"lodash\").version'"

    pinned = await run(code, "bash", packages=["tabulate==0.0.1", "npm:lodash@0.0.1"])
    plain = await run(code, "bash", packages=["tabulate", "npm:lodash"])

    assert (pinned["output"], plain["output"]) == ("True\n0.0.1\n", "False\nundefined\n")
    assert "packages" not in plain


@pytest.mark.parametrize("language", ["javascript", "typescript"])
async def test_a_well_known_import_needs_no_declaration(run, registries, language):
    registries.npm("@noble/ciphers")
    code = 'import { version } from "@noble/ciphers"; console.log(await version)'

    result = await run(code, language)

    assert (result["output"], result["packages"]) == ("1.0.0\n", ["npm:@noble/ciphers@1.0.0"])


async def test_an_unknown_import_is_never_looked_up(run, registries):
    name = registries.wheel()

    result = await run(f"import {name}")

    assert (result["status"], registries.page_reads(name)) == ("error", 0)
    assert "`packages`" in result["hint"]


async def test_an_import_that_is_only_tried_cannot_stop_the_program(run):
    result = await run("try:\n    import numba\nexcept ImportError:\n    print('without')")

    assert result["output"] == "without\n"


@pytest.mark.parametrize(
    ("code", "more"),
    [
        ("!pip install NAME\nimport NAME", {}),
        ("%pip install -qU NAME\nimport NAME;", {"mode": "notebook"}),
        ("import os\nassert not os.system('pip install --user NAME')\nimport NAME", {}),
        ("import NAME", {"cases": [{}, {}], "packages": ["NAME"], "caseTimeoutSecs": 20}),
        (
            "set -e; uv add NAME; uv pip install --system NAME; uv run python -c 'import NAME'",
            {"language": "bash"},
        ),
        (
            "set -e; uv venv; . .venv/bin/activate; uv pip install NAME; python -c 'import NAME'",
            {"language": "bash"},
        ),
        (
            "set -e; npm init -y; npm install NAME lodash; node -e 'require(\"NAME\")'",
            {"language": "bash"},
        ),
    ],
)
async def test_install_lines_succeed(run, registries, code, more):
    name = registries.npm(registries.wheel())

    result = await run(
        code.replace("NAME", name), **json.loads(json.dumps(more).replace("NAME", name))
    )

    assert result["success"], result


async def test_an_install_that_was_not_spelled_out_fails_with_a_hint(run):
    result = await run('name=left-pad; npm install "$name" || pip install "$name"', "bash")

    assert (result["status"], "`packages`" in result["hint"]) == ("error", True)


async def test_an_uploaded_wheel_can_be_installed(run):
    file, content = wheel(name := new_name())
    upload = {"path": file, "content": base64.b64encode(content).decode(), "encoding": "base64"}
    code = (
        f"import os, six\nos.system('pip -q install --no-index {file}')\nimport {name}\nprint('in')"
    )

    assert (await run(code, files=[upload]))["output"] == "in\n"


async def test_a_layer_is_read_only_and_outside_the_tiers_disk(run, registries):
    name = registries.wheel(name := new_name(), files={f"{name}.py": "", "data": bytes(80 * 2**20)})
    code = "stat -c %s /packages/python/data; touch /packages/python/x || head -c 50M /dev/zero >f"

    result = await run(code, "bash", "basic", packages=[name])

    assert (result["stdout"], result["success"]) == (f"{80 * 2**20}\n", True)
    assert "Read-only" in result["stderr"]
    assert (await run("find /packages -mindepth 2", "bash"))["output"] == ""


async def test_a_missing_or_conflicting_package_is_a_free_400_that_names_it(service, registries):
    inner, missing, wallet = registries.wheel(), new_name(), service.wallet()
    outer, broken = registries.wheel(requires=[f"{inner}>1"]), registries.source("1 / 0")
    before = service.chain.balance(wallet.address)

    for name, listed in (
        (missing, [inner, missing]),
        (missing, [f"npm:{missing}"]),
        (inner, [outer, f"{inner}==1.0"]),
        (broken, [broken]),
    ):
        reply = await service.execute(program("1", packages=listed), wallet.pay())
        assert (reply.status_code, reply.json()["code"]) == (400, "package_failed")
        assert name in reply.json()["message"].partition("\n")[2]

    assert service.chain.balance(wallet.address) == before


async def test_nothing_is_fetched_without_a_verified_payment(service, registries):
    request = program("1", packages=[name := registries.wheel()])

    statuses = [
        (await service.execute(request, it)).status_code for it in ({}, service.wallet(0).pay())
    ]

    assert (statuses, registries.page_reads(name)) == ([402, 402], 0)


async def test_many_first_calls_are_one_fetch(buyer, registries):
    name, runs = registries.wheel(), [await buyer() for _ in range(3)]

    results = await asyncio.gather(*(run(f"import {name}", packages=[name]) for run in runs * 3))

    assert ([each["success"] for each in results], registries.page_reads(name)) == ([True] * 9, 1)


async def test_with_the_registry_down_only_new_sets_fail(run, registries, monkeypatch):
    cached, new = registries.wheel(), registries.npm(registries.wheel())
    balance = (await run("1", packages=[cached]))["balance"]

    with monkeypatch.context() as patch:
        patch.setattr(registries, "is_down", True)
        refused = [await run("1", packages=[each]) for each in (new, f"npm:{new}")]
        served = [await run(f"import {cached}", packages=[cached]), await run("import numpy")]

    assert {(each["http"], each["code"]) for each in refused} == {(503, "registry_unavailable")}
    assert [each["success"] for each in served] == [True, True]
    assert served[-1]["balance"] == pytest.approx(balance - 0.04)
    assert (await run("1", packages=[new]))["success"]


async def test_the_same_key_with_other_packages_is_another_request(service, registries, run):
    key = run.key | {"Idempotency-Key": "one"}

    replies = [await service.execute(program("1", packages=[it]), key) for it in ("six", "numpy")]

    assert [each.status_code for each in replies] == [200, 409]
