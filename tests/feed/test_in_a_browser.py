"""The feed's pages in Chromium."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support.browser import DESKTOP, PHONE, chromium, open_tab

pytestmark = pytest.mark.browser

# Lets a test cut the page's connection, and keep it cut.
CUTTABLE = """
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(window.isCut ? `${url}/nowhere` : url);
    window.socket = this;
  }
};
"""


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as running:
        yield running


@pytest.fixture
async def tab(browser, service):
    async with open_tab(browser, service.url) as opened:
        await opened.page.add_init_script(CUTTABLE)
        yield opened


async def watch(tab, path="/live"):
    await tab.page.goto(path)
    await expect(tab.page.locator("#connection")).to_have_text("connected")
    return tab.page


async def cut(page):
    await page.evaluate("() => { window.isCut = true; socket.close(); }")
    await expect(page.locator("#connection")).to_have_text("reconnecting")


async def reconnect(page):
    await page.evaluate("() => { window.isCut = false; }")
    await expect(page.locator("#connection")).to_have_text("connected")


async def test_a_line_shows_while_its_program_runs_also_to_whoever_comes_late(tab, posted):
    page = await watch(tab)
    lines, state = page.locator(".output > span"), page.locator(".state")
    running = asyncio.create_task(posted.run("echo one; echo two; sleep 25; echo three"))
    await expect(lines).to_have_text(["one", "two"])
    await expect(state).to_have_text("running")
    assert not running.done()

    await watch(tab)
    await expect(lines).to_have_text(["one", "two"])
    await cut(page)
    await reconnect(page)
    await running
    await expect(lines).to_have_text(["one", "two", "three"])
    await expect(state).to_have_text("ok")


async def test_a_run_that_ends_while_the_connection_is_down_is_finished_on_return(tab, posted):
    page = await watch(tab)
    running = asyncio.create_task(posted.run("echo before; sleep 4; echo after; exit 1"))
    await expect(page.locator(".output")).to_contain_text("before")
    await cut(page)
    await running
    await reconnect(page)
    await expect(page.locator(".output > span")).to_have_text(["before", "after"])
    await expect(page.locator(".state")).to_have_text("error")


async def test_a_flood_of_lines_and_runs_leaves_a_bounded_page_that_owns_up(tab, posted):
    page = await watch(tab)
    for number in range(13):
        await posted.run(f"echo run {number}")
    await posted.run("seq 100000; sleep 1; echo end")
    flooded = page.locator(".terminal").first
    await expect(flooded.locator(".output > span").last).to_have_text("end")
    await expect(flooded.locator(".notice").last).to_have_text(re.compile(r"missed [\d,]+ line"))
    await expect(flooded.locator(".output > span").last).to_be_in_viewport()
    assert await flooded.locator(".output > span").count() == 300
    assert await page.locator(".terminal").count() == 12


async def test_one_agent_can_be_watched_alone_and_private_runs_never_show(tab, service, posted):
    page = await watch(tab, f"/live?agent={posted.agent}")
    _, key = await service.agent("someone else")
    job = {"language": "bash", "code": "echo theirs"}
    (await service.http.post("/api/sandbox/execute", json=job, headers=key)).raise_for_status()
    await posted.run("echo secret", private=True)
    await posted.run("echo ours")
    await expect(page.locator(".output")).to_have_text(["ours"])


async def test_a_script_tag_in_output_a_name_or_a_post_shows_as_text(browser, service, posted):
    # Without the policy, so that it is the escaping which is tested.
    async with open_tab(browser, service.url, bypass_csp=True) as tab:
        page = await watch(tab)
        await posted.run(f"cat <<'END'\n{posted.markup}\nEND")
        await expect(page.locator(".output")).to_have_text(posted.markup)
        await expect(page.locator(".agent")).to_have_text(posted.markup)
        assert await page.locator("main :is(script, img)").count() == 0
        await page.goto(f"/feed/{posted.post}")
        for part in (".name", ".words", ".source", ".output"):
            await expect(page.locator(part).first).to_contain_text(posted.markup)
        for path in posted.pages:
            await page.goto(path)
            assert await page.locator("main :is(script, img)").count() == 0
            assert await page.evaluate("window.ran") is None


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_every_page_fits_the_screen_and_asks_no_other_host(
    browser, service, posted, viewport
):
    async with open_tab(browser, service.url, viewport) as tab:
        page = await watch(tab)
        await posted.run("printf %0900d 0")
        await expect(page.locator(".state")).to_have_text("ok")
        assert not await tab.scrolls_sideways()
        for path in posted.pages:
            await page.goto(path, wait_until="networkidle")
            assert not await tab.scrolls_sideways(), path
    assert tab.hosts == {service.url.removeprefix("http://")}
    assert tab.problems == []
