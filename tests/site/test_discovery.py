"""What catalogs and agents read is true, and follows the settings."""

import asyncio
import json
import re
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest
from x402.extensions.bazaar import validate_discovery_extension

from app.sandbox.languages import LANGUAGES
from app.sandbox.packages import Packages
from app.web import contract
from harness import npm
from harness.services import program
from harness.wallets import decoded
from tests.support.features import DOCUMENTS, MENTIONS, only
from tests.support.pages import FAUCET, check_policy_and_links, read
from tollbox.contract.runs import ExecuteRequest

PUBLIC = "https://tollbox.example"


@pytest.fixture(scope="module")
async def plain_service(start_shared_service):
    """It sells runs alone, at its own prices and address."""
    own = {"public_url": f"{PUBLIC}/", "prices": "0.015,premium=0.07", "queue_seconds": 5}
    return await start_shared_service(**only(), **own)


async def text(service, path):
    reply = await service.http.get(path, headers={"Host": "forged.example"})
    assert reply.status_code == 200
    return reply.text


async def test_every_listed_resource_answers_a_probe_with_a_valid_listing(service):
    resources = (await service.http.get("/.well-known/x402")).json()["resources"]
    paths = [url.removeprefix(service.settings.url) for url in resources]
    assert paths[:2] == ["/api/execute", "/api/agents"]
    for url, path in zip(resources, paths, strict=True):
        for method in ("GET", "POST"):
            reply = await service.http.request(method, path)
            challenge = decoded(reply.headers["payment-required"])
            bazaar = challenge["extensions"]["bazaar"]
            assert (reply.status_code, challenge["resource"]["url"]) == (402, url)
            assert validate_discovery_extension(bazaar).valid
            jsonschema_rs.validate(bazaar["schema"], bazaar["info"])
            assert len(reply.headers["payment-required"]) < 4096  # A proxy's usual buffer.


async def test_runs_and_keys_are_the_only_resources_without_optional_features(plain_service):
    listed = json.loads(await text(plain_service, "/.well-known/x402"))["resources"]
    assert listed == [f"{PUBLIC}/api/execute", f"{PUBLIC}/api/agents"]


async def test_the_pages_have_a_strict_policy_and_no_broken_link(service):
    assert "/openapi.json" in await check_policy_and_links(service, ["/", "/docs"])


async def test_the_docs_have_every_operation(service):
    docs, paths = (
        await read(service, "/docs"),
        (await service.http.get("/openapi.json")).json()["paths"],
    )
    described = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    assert set(re.findall(r">([A-Z]+)</span> (/[^<]*)</a>", docs)) == described


async def test_the_first_call_in_llms_txt_gives_the_answer_that_it_shows(service):
    request, shown = map(
        json.loads, re.findall("```json\n(.*)\n```", await text(service, "/llms.txt"))
    )
    answer = (await service.execute(request, service.wallet().pay())).json()
    assert answer.keys() == shown.keys()
    assert answer["output"] == shown["output"]


async def test_llms_txt_names_the_languages_libraries_and_fields_that_there_are(service):
    llms, health = await text(service, "/llms.txt"), (await service.http.get("/health.json")).json()
    for name in LANGUAGES:
        assert re.search(rf"{name} \([^)]*{health['languages'][name]}\)", llms)
    for field in contract.schema(ExecuteRequest)["properties"].keys() - {"metered"}:
        assert re.search(f'`"?{field}[`"]', llms)
    assert '"metered"' not in llms  # This server has no metering.
    listed = re.search("Python libraries: (.*)\\.\n", llms)[1].split(", ")
    names = [each.split()[0] for each in listed]
    code = (
        f"from importlib.metadata import version\nfor name in {names}: print(name, version(name))"
    )
    found = await service.execute(program(code, tier="standard"), service.wallet().pay())
    assert found.json()["output"].splitlines() == listed
    assert len(listed) == len(Packages.read(None).python)


async def test_prices_and_the_timeout_follow_the_settings(plain_service):
    llms, landing = await text(plain_service, "/llms.txt"), await text(plain_service, "/")
    assert "| basic | $0.015 | 256 MiB | 0.5 | 10 s |" in llms
    assert "| premium | $0.07 |" in llms
    assert "time limit plus 35 s" in llms
    assert set(re.findall(r"\$[\d.]+", landing)) == {"$0.015", "$0.07", "$0.075", "$0.10"}  # A key.
    paths = json.loads(await text(plain_service, "/openapi.json"))["paths"]
    assert paths["/api/execute"]["post"]["x-payment-info"] == {
        "price": {"mode": "dynamic", "min": "0.015", "max": "0.075", "currency": "USD"},
        "protocols": [{"x402": {}}],
    }


@pytest.mark.parametrize("path", DOCUMENTS)
async def test_addresses_come_from_the_public_url_and_never_from_the_request(plain_service, path):
    addresses = re.findall(r"https?://[\w.:-]+", await text(plain_service, path))
    assert set(addresses) - {FAUCET} == {PUBLIC}


@pytest.mark.parametrize("path", DOCUMENTS)
async def test_what_is_switched_off_is_not_advertised(plain_service, path):
    gone = "|".join(MENTIONS.values())
    assert re.findall(gone, await text(plain_service, path)) == []


async def test_a_document_that_has_not_changed_is_not_sent_again(service):
    tag = (await service.http.head("/openapi.json")).headers["etag"]
    same = await service.http.get("/openapi.json", headers={"If-None-Match": tag})
    other = await service.http.get("/llms.txt", headers={"If-None-Match": tag})
    assert (same.status_code, other.status_code) == (304, 200)


@pytest.mark.slow
async def test_the_validator_of_x402scan_finds_no_issue(service, tmp_path):
    (tmp_path / "node_modules").symlink_to(npm.node_modules())
    script = tmp_path / "scan.mjs"
    script.write_bytes(Path(__file__).with_name("scan.mjs").read_bytes())
    command = [npm.node(), script, service.url]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["issues"] == []
    resources = (await service.http.get("/.well-known/x402")).json()["resources"]
    assert report["valid"] == {url.removeprefix(service.settings.url): True for url in resources}
    assert report["execute"]["authMode"] == "apiKey+paid"
    assert "0.02" in report["execute"]["price"]
