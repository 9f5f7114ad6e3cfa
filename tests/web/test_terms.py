"""What a 402 promises must hold for the clients, proxies and catalogs that read it."""

from types import SimpleNamespace

import pytest

from app.executions.offers import run_offers
from app.sandbox import languages
from app.sandbox.tiers import TIERS
from app.server import application
from harness.channels import DEPOSIT, Payer
from harness.wallets import decoded
from tests.support import mcp
from tests.support.ledger import status_and_code, unique_program

PROXY_BUFFER = 4096


def head_size(reply):
    return len("HTTP/1.1 402 Payment Required\r\n\r\n") + sum(
        len(name) + len(value) + 4 for name, value in reply.headers.raw
    )


@pytest.mark.parametrize("tier", TIERS.values(), ids=TIERS)
async def test_the_terms_allow_for_the_queue_the_run_and_the_settlement(service, tier):
    body = unique_program() | {"tier": tier.name}
    quote = await service.execute(body)
    by_tool = await mcp.execute(service, body)

    terms = (quote.json(), decoded(quote.headers["payment-required"]), by_tool.structured_content)

    needed = service.settings.queue_seconds + tier.seconds + service.settings.settle_seconds
    assert all(each["accepts"][0]["maxTimeoutSeconds"] >= needed for each in terms)


@pytest.mark.parametrize("host", ["tollbox.example.com", ".".join(["a" * 60] * 4)])
async def test_a_402_fits_a_proxys_buffer_with_every_language_and_channels(
    start_service, monkeypatch, host
):
    every = languages.LANGUAGES | {each.name: each for each in languages.select("all")}

    def with_every_language(settings, engine):
        return run_offers(settings, SimpleNamespace(languages=every, capacity=engine.capacity))

    monkeypatch.setattr(application, "run_offers", with_every_language)
    service = await start_service(metered=True, public_url=f"https://{host}", prices="1234.567891")
    origin = {"Origin": "https://example.org"}

    quote = await service.http.get("/api/execute", headers=origin)

    assert head_size(quote) < PROXY_BUFFER
    is_listed = "bazaar" in decoded(quote.headers["payment-required"])["extensions"]
    assert is_listed or len(host) > 100


async def test_a_refusal_with_a_channels_state_fits_too(start_service):
    service = await start_service(metered=True)
    payer = await Payer.of(service)
    await payer.run(unique_program(), deposit=DEPOSIT)

    refused = await service.execute(unique_program(), payer.pay(1))

    assert (refused.status_code, head_size(refused) < PROXY_BUFFER) == (402, True)


async def test_a_catalogs_probe_of_topup_is_quoted_and_a_payment_without_a_key_is_free(service):
    wallet = service.wallet()

    probe, paid = [
        await service.http.post("/api/agents/topup", headers=each)
        for each in ({}, wallet.pay(100_000))
    ]

    assert decoded(probe.headers["payment-required"])["accepts"][0]["amount"] == "100000"
    assert (status_and_code(paid), service.revenue()) == ((401, "key_required"), 0)
