"""The feed's pages in Chromium."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.feed.agents import SCREENS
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
CUT_SHORT = "(all) => all.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.innerText)"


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
    await expect(state).to_have_text("unknown")
    await reconnect(page)
    await expect(state).to_have_text("running")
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
    rows = await flooded.locator(".output > span").all_text_contents()
    counts = [re.search(r"([\d,]+) line", row) for row in rows]
    assert sum(int(found[1].replace(",", "")) if found else 1 for found in counts) == 100_001
    assert (rows[0], rows[-2]) == ("1", "100000")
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
            assert await page.locator("main :is(script, img:not(.figure > *))").count() == 0
            assert await page.evaluate("window.ran") is None


async def test_a_figure_shows_and_its_script_never_runs(tab, posted):
    page = tab.page
    await page.goto(f"/runs/{posted.drawn}")
    await expect(page.get_by_alt_text("Figure 1")).to_have_js_property("naturalWidth", 900)
    await page.get_by_alt_text("Figure 1").click()
    await expect(page.locator("circle")).to_have_count(1)
    assert await page.evaluate("[window.ran ?? null, origin]") == [None, "null"]


async def test_live_shows_progress_control_codes_and_figures_as_a_terminal_would(tab, author):
    page = await watch(tab)
    rows = page.locator(".output > span")
    code = f"""from PIL import Image; import time
print(*{list(SCREENS)!r}, sep="\\n")
for step in "12": print(end=f"\\r{{step}} of 3"); time.sleep(1.5)
print("\\r3 of 3"); Image.new("RGB", (9, 9)).show()"""
    running = author.start(code)
    for step in "123":
        await expect(rows).to_have_text([*SCREENS.values(), f"{step} of 3"])
    await running
    await expect(page.get_by_alt_text("Figure 1")).to_have_js_property("naturalWidth", 9)


async def test_a_connection_that_dies_in_silence_is_replaced(tab):
    page = tab.page
    await page.clock.install()
    await watch(tab)
    await page.evaluate("() => { isCut = true; socket.send = socket.close = () => {}; }")
    await page.clock.run_for(16_000)
    await expect(page.locator("#connection")).to_have_text("reconnecting")
    await reconnect(page)


async def told(page, kind, run, **facts):
    """Hands the page an event, as the server would."""
    about = {"executionId": f"exec_{run}", "agentId": "agent_0", "agentName": f"No. {run}"}
    event = {"type": kind, "data": about | {"language": "bash"} | facts}
    await page.evaluate("(event) => socket.onmessage({ data: JSON.stringify(event) })", event)


async def test_thirteen_runs_at_once_all_have_a_name_a_language_and_their_lines(tab):
    page = await watch(tab)
    for number in range(13):
        await told(page, "execution_start", number)
        await told(page, "execution_line", number, number=1, line="first", stream="stdout")

    await expect(page.locator(".agent")).to_have_text([f"No. {number}" for number in range(13)])
    await expect(page.locator(".about")).to_have_text(["bash"] * 13)
    await expect(page.locator(".output")).to_have_text(["first"] * 13)


async def test_a_running_program_stays_on_top_of_quick_ones(browser, service):
    async with open_tab(browser, service.url, PHONE) as tab:
        await tab.page.add_init_script(CUTTABLE)
        page = await watch(tab)
        for number in range(7):
            await told(page, "execution_start", number)
            if number:
                await told(page, "execution_complete", number, status="ok", executionTime=1)

        await expect(page.locator(".agent")).to_have_text([f"No. {n}" for n in "0654321"])
        await expect(page.get_by_text("running", exact=True)).to_be_in_viewport()


async def test_finished_runs_are_there_after_opening_one_and_going_back(tab, posted):
    page = await watch(tab)
    for word in ("one", "two"):
        await posted.run(f"echo {word}")
    await expect(page.locator(".state")).to_have_text(["ok", "ok"])

    await page.get_by_role("link", name="Open", exact=True).first.click()
    await expect(page.locator(".source")).to_have_text("echo two")
    await page.go_back()

    await expect(page.locator(".output")).to_have_text(["two", "one"])
    await expect(page.locator(".state")).to_have_text(["ok", "ok"])


@pytest.mark.parametrize("tab_is", ["open", "cut off", "elsewhere"])
async def test_a_deleted_run_leaves_live_and_the_tabs_storage(tab, author, tab_is):
    page = await watch(tab)
    secret, _ = [await author.run(f"echo {word}", "bash") for word in ("hunter2", "harmless")]
    await expect(page.locator(".state")).to_have_text(["ok", "ok"])
    if tab_is == "cut off":
        await cut(page)
    elif tab_is == "elsewhere":
        await page.goto("/feed")
        assert "hunter2" not in await page.evaluate("JSON.stringify(sessionStorage)")

    assert await author.delete(f"/api/sandbox/{secret['executionId']}") == 200

    if tab_is == "cut off":
        await reconnect(page)
    elif tab_is == "elsewhere":
        await page.go_back()
    await expect(page.locator(".output")).to_have_text(["harmless"])
    await page.reload()
    await expect(page.locator(".output")).to_have_text(["harmless"])


@pytest.mark.parametrize("width", [DESKTOP["width"], 360, 320])
async def test_every_page_fits_the_screen_and_asks_no_other_host(browser, service, posted, width):
    async with open_tab(browser, service.url, PHONE | {"width": width}) as tab:
        page = await watch(tab)
        await posted.run("printf %0900d 0")
        await expect(page.locator(".state")).to_have_text("ok")
        assert not await tab.scrolls_sideways()
        for path in posted.pages:
            await page.goto(path, wait_until="networkidle")
            assert not await tab.scrolls_sideways(), path
            assert await page.locator(".run > header > *").evaluate_all(CUT_SHORT) == [], path
    assert tab.hosts == {service.url.removeprefix("http://")}
    assert tab.problems == []
