"""The landing page and the API reference in Chromium."""

import pytest
from playwright.async_api import expect

from harness.services import in_process, on_chain, program
from tests.support.browser import DESKTOP, PHONE, chromium, open_tab

pytestmark = pytest.mark.browser
NARROW = {"width": 320, "height": 640}


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as running:
        yield running


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE, NARROW], ids=["desktop", "phone", "narrow"])
async def test_every_page_fits_the_screen_and_asks_no_other_host(browser, service, viewport):
    async with open_tab(browser, service.url, viewport) as tab:
        for path in ("/", "/docs"):
            await tab.page.goto(path, wait_until="networkidle")
            assert not await tab.scrolls_sideways(), path
    assert tab.hosts == {service.url.removeprefix("http://")}
    assert tab.problems == []


async def test_every_snippet_can_be_chosen_and_copied_at_320_px(browser, start_service):
    service, copied = await start_service(metered=True, source_url="https://git.example/t"), set()
    clipboard = ["clipboard-read", "clipboard-write"]
    async with open_tab(browser, service.url, NARROW, permissions=clipboard) as tab:
        await tab.page.goto("/", wait_until="networkidle")
        for box in await tab.page.locator(".snippets").all():
            copy, shown = box.locator(".copy"), box.locator("pre:visible")
            for choice in await box.locator(".tabs > *").all():
                await choice.click()
                for control in (choice, copy):
                    place = await control.bounding_box()
                    assert 0 <= place["x"] <= NARROW["width"] - place["width"]
                assert await shown.evaluate("(it) => it.scrollWidth <= it.clientWidth")
                await copy.click()
                await expect(copy).to_have_text("Copied")
                text = await tab.page.evaluate("navigator.clipboard.readText()")
                assert text == await shown.text_content()
                copied.add(text)
        assert len(copied) == await tab.page.locator("pre").count() == 10
        await expect(tab.page.get_by_text("Copied")).to_have_count(1)


async def test_every_snippet_shows_without_javascript(browser, service):
    async with open_tab(browser, service.url, java_script_enabled=False) as tab:
        await tab.page.goto("/")
        await expect(tab.page.locator("pre:visible")).to_have_count(8)


async def test_the_figures_follow_health_and_go_while_the_server_is_down(
    browser, chain, isolation, tmp_path
):
    given = on_chain(chain, tmp_path, pool_mib=32)
    async with open_tab(browser) as tab:
        status, served = tab.page.locator("#status"), tab.page.locator("#served")
        async with in_process(chain, isolation, given) as service:
            await tab.page.goto(service.url, wait_until="networkidle")
            await expect(served).not_to_contain_text("%")
            await service.execute(program("1"), service.wallet().pay())
            await expect(served).to_have_text("100%")
        await expect(status).to_have_text("unreachable")
        await expect(tab.page.locator(".figures dd")).to_have_text(["–"] * 4)
        await expect(tab.page.locator("#reason")).to_be_visible()
        async with in_process(chain, isolation, given):
            await expect(status).to_have_text("ok")
            await expect(tab.page.locator("#free")).to_contain_text(" of ")


async def test_the_api_page_shows_each_fields_limits(browser, service):
    limits = {
        ("register", "name"): "Not empty, at most 64 characters.",
        ("execute", "cases"): "at most 500 items.",
        ("execute", "files[].path"): "at most 1024 characters.",
        ("execute", "caseTimeoutSecs"): "Above 0, at most 300.",
        ("execute", "Idempotency-Key"): "At most 255 characters.",
    }
    async with open_tab(browser, service.url) as tab:
        await tab.page.goto("/docs")
        for (operation, field), words in limits.items():
            row = tab.page.locator(f'#{operation} .fields > div:has(dt code:text-is("{field}"))')
            await expect(row).to_contain_text(words)
        await expect(tab.page.locator("#execute pre", has_text='"files"')).to_be_visible()


async def test_an_outage_is_on_a_phones_first_screen(browser, start_service):
    service = await start_service(relayer_key="1" * 64)
    await service.execute(program("1"), (await service.agent())[1])
    await service.health(503)
    async with open_tab(browser, service.url, PHONE) as tab:
        await tab.page.goto("/", wait_until="networkidle")

        await expect(tab.page.get_by_role("alert")).to_be_in_viewport(ratio=1)
        await expect(tab.page.locator("#served")).not_to_contain_text("%")


async def test_the_api_page_is_short_on_a_phone_and_a_link_opens_its_part(browser, service):
    async with open_tab(browser, service.url, PHONE) as tab:
        await tab.page.goto("/docs#register")

        await expect(tab.page.locator("#register .fields")).to_be_visible()
        await expect(tab.page.get_by_role("link", name="Contents")).to_be_in_viewport()
        assert await tab.page.evaluate("document.body.scrollHeight") < 25_000
        await tab.page.goto("/mcp")
        await tab.page.get_by_role("link", name="the front page shows").click()
        await expect(tab.page.locator("#mcp")).to_be_in_viewport()
