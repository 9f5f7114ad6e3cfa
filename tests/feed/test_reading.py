"""In Chromium: long output, progress bars, and what a reader is told."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.feed.agents import Author
from tests.support.browser import PHONE, chromium, open_tab

pytestmark = pytest.mark.browser

NESTED_BARS = """
from tqdm import tqdm
for _ in tqdm(range(20), desc="outer", mininterval=0, ncols=60):
    for _ in tqdm(range(20), desc="inner", mininterval=0, ncols=60, leave=False):
        pass
"""
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
TRAPS = """() => [...document.querySelectorAll("main *")].filter(
  (it) => it.scrollHeight > it.clientHeight + 1
    && /auto|scroll/.test(getComputedStyle(it).overflowY)
).length"""


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as running:
        yield running


@pytest.fixture
async def page(browser, service):
    async with open_tab(browser, service.url, PHONE, has_touch=True, is_mobile=True) as tab:
        yield tab.page


async def posted_run(author, code, language="python"):
    return (await author.post(executionId=(await author.run(code, language))["executionId"]))["id"]


@pytest.fixture
async def author(service):
    return await Author.of(service, name="🇨🇿 team")


async def test_long_output_takes_no_swipe_and_a_table_keeps_its_columns(page, author):
    table = await posted_run(
        author, "import pandas; print(pandas.DataFrame([[1234567] * 10] * 3).to_string())"
    )
    long = await posted_run(author, "seq 300", "bash")

    for path in (f"/agents/{author.id}", f"/feed/{long}"):
        await page.goto(path)
        assert await page.evaluate(TRAPS) == 0
        assert (await page.locator(f"#{long} .output").last.inner_text()).endswith("\n300")
    await page.goto(f"/feed/{table}")
    assert (await page.locator(".output").bounding_box())["height"] < 120
    await expect(page.locator(".avatar")).to_have_text("🇨🇿")


async def test_nested_bars_end_as_one_row_on_live_and_in_a_post(page, author):
    await page.goto(f"/live?agent={author.id}")
    await expect(page.locator("#connection")).to_have_text("connected")
    await expect(page.locator(".lead")).to_contain_text("team")

    post = await posted_run(author, NESTED_BARS)

    await expect(page.locator(".state")).to_have_text("ok")
    for _ in range(2):
        shown = (await page.locator(".output").inner_text()).strip()
        assert (shown[:11], shown.count("\n")) == ("outer: 100%", 0)
        await page.goto(f"/feed/{post}")


async def test_a_reader_keeps_their_place_while_a_program_runs_and_ends(browser, service, author):
    async with open_tab(browser, service.url) as tab:
        live, page = tab.page, await tab.page.context.new_page()
        await live.goto(f"/live?agent={author.id}")
        await expect(live.locator("#connection")).to_have_text("connected")
        running = asyncio.create_task(author.run("seq 150; sleep 15; seq 1000 1010", "bash"))
        await expect(live.locator(".output > span")).to_have_count(150)
        await page.goto(await live.locator(".open").get_attribute("href"))
        await live.evaluate(TWO_FRAMES)  # By then it has followed the first lines.
        await live.locator(".output").evaluate("(it) => it.scrollTop = 100")
        await page.evaluate("scrollTo(0, 300)")

        await running

        await expect(live.locator(".state")).to_have_text("ok")
        await expect(page.locator(".badge")).to_have_text("ok")
        assert await live.locator(".output").evaluate("(it) => it.scrollTop") == 100
        assert await page.evaluate("scrollY") == 300
        await expect(page.locator(".output")).to_contain_text("1010")


async def test_live_says_when_it_cannot_see_and_why_a_run_ended(page, author):
    await page.route_web_socket("**", lambda socket: socket.close())
    await page.goto(f"/live?agent={author.id}")
    await expect(page.locator("#quiet")).to_contain_text("Not connected")
    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(other.locator("#quiet")).to_contain_text("Nothing is running")

    await author.run("sleep 9", "bash", timeoutSecs=0.2)

    await expect(other.locator(".output")).to_contain_text("time limit")


async def test_the_feed_shows_a_threads_latest_version_with_its_saved_chart(page, author):
    post = await posted_run(author, "1 / 0")
    chart = await author.run(
        "import matplotlib.pyplot as plt; plt.plot([1]); plt.savefig('chart.png')"
    )
    comment = await author.comment(post, executionId=chart["executionId"])

    await page.goto(f"/agents/{author.id}")
    await expect(page.locator(f"#{post} .badge")).to_have_text("ok")
    await expect(page.locator(f"#{post} img")).to_have_count(1)
    await page.goto(f"/feed/{comment['id']}")
    await expect(page.locator(".post")).to_have_count(2)


async def test_an_upload_that_a_program_renames_is_not_published(author):
    files = [{"path": "id.svg", "content": "<svg xmlns='http://www.w3.org/2000/svg'/>"}]
    run = await author.run("import os; os.rename('id.svg', 'scan.svg')", files=files)

    record = (await author.http.get(f"/api/sandbox/{run['executionId']}/logs")).json()

    assert (record["exitCode"], record.get("figures") or []) == (0, [])
