"""The landing page and the API reference in Chromium."""

import pytest
from playwright.async_api import expect

from tests.support.browser import DESKTOP, PHONE, chromium, open_tab
from tests.support.services import program

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as running:
        yield running


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_every_page_fits_the_screen_and_asks_no_other_host(browser, service, viewport):
    async with open_tab(browser, service.url, viewport) as tab:
        for path in ("/", "/docs"):
            await tab.page.goto(path, wait_until="networkidle")
            assert not await tab.scrolls_sideways(), path
    assert tab.hosts == {service.url.removeprefix("http://")}
    assert tab.problems == []


async def test_the_landing_page_follows_health_and_copies_an_example(browser, start_service):
    service = await start_service()
    async with open_tab(
        browser, service.url, permissions=["clipboard-read", "clipboard-write"]
    ) as tab:
        page = tab.page
        await page.goto("/", wait_until="networkidle")
        await expect(page.locator("#status")).to_have_text("ok")
        await expect(page.locator("#served")).not_to_contain_text("%")
        await service.execute(program("1"), service.wallet().pay())
        await expect(page.locator("#served")).to_have_text("100%")
        await page.get_by_role("button", name="Python").click()
        await page.get_by_role("button", name="Copy").click()
        await expect(page.locator("#copy")).to_have_text("Copied")
        assert (await page.evaluate("navigator.clipboard.readText()")).startswith("# pip install")
