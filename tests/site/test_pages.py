"""The landing page and the API page say what this server has, and no more."""

import re
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from app import site
from app.sandbox.packages import Packages
from app.site.catalog import Catalog
from app.web.frame.rendering import SHARED_TEMPLATES, templates
from tests.support.openapi import operations
from tests.support.pages import FAUCET, check_policy_and_links, read
from tollbox.contract.service import Health


@pytest.fixture(scope="module")
async def metered(start_shared_service):
    rates = {"metered_per_call": 0.0003, "metered_per_core_second": 0.00007}
    given = {"prices": "0.03,premium=0.07", "source_url": "https://git.example/t"}
    return await start_shared_service(metered=True, **given, **rates)


async def test_the_metered_price_follows_the_settings(metered):
    price = re.search('<p id="metered".*', await read(metered, "/"))[0]
    assert re.findall(r"\$[\d.]+", price) == ["$0.0003", "$0.00007", "$0.0005"]
    assert "/#metered" in await check_policy_and_links(metered, ["/"])


async def test_without_metering_there_is_no_metered_price_and_no_channel(service):
    assert re.findall("(?i)metered|channel", await read(service, "/")) == []


@pytest.mark.slow
async def test_no_channel_is_offered_if_the_facilitator_cannot_settle_one(
    start_service, own_chain, facilitator
):
    service = await start_service(own_chain, metered=True, facilitator_url=facilitator.url)
    assert set(re.findall("(?i)metered|channel", await read(service, "/"))) == {"metered"}


async def test_the_languages_are_those_that_are_installed(service):
    installed = (await service.http.get("/health.json")).json()["languages"]
    listed = re.search('<p id="languages".*', await read(service, "/"))[0]
    assert dict(re.findall(r'"badge">(\S+) (?:on \S+ )?([^<]+)', listed)) == installed


async def test_the_source_of_usdc_follows_the_network(service):
    on_sepolia, health = await read(service, "/"), (await service.http.get("/health.json")).json()
    health = msgspec.convert(health, Health)
    settings = replace(service.settings, network="base")
    facts = Catalog(settings, health, [], Packages.read(None), health.languages).facts
    folders = templates(Path(site.__file__).with_name("templates"), SHARED_TEMPLATES)
    landing = folders.get_template("landing.html")
    on_base = landing.render(service=facts, health=health, has_faucet=False, channels=False)

    assert (FAUCET in on_sepolia, "/dev/faucet" in on_sepolia) == (True, False)
    assert re.findall("real USDC on Base|faucet|test USDC", on_base) == ["real USDC on Base"]


async def test_the_api_page_has_a_price_for_every_route_that_charges(metered):
    docs, document = await read(metered, "/docs"), (await metered.http.get("/openapi.json")).json()
    cards = re.findall(r'operation" id="(\w+)">\s*<h3.*\n.*\n.*"badge good">([^<]+)', docs)
    described = operations(document).values()
    charging = {it["operationId"] for it in described if {"200", "402"} <= it["responses"].keys()}

    assert dict(cards).keys() >= charging
    assert dict(cards)["execute"] == "$0.03 to $0.15"
    assert dict(cards)["sandboxFusionRunCode"] == "$0.03 to $0.07 from credit"
