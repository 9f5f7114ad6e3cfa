"""A workspace's pages in Chromium, and what other pages cannot do to it."""

import html
import json
import re
import zipfile
from urllib.parse import quote, urlsplit

import pytest
from playwright.async_api import expect

from app.workspaces.commands import LAUNCHERS
from tests.support.browser import DESKTOP, PHONE, chromium, open_tab

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror=alert(1)> #1 "50%"?.txt'
# Tries each way to act on the workspace, and puts what came of them in its title.
MEDDLER = """<!doctype html><script type="module">
const base = %s, command = JSON.stringify({command: "touch meddled"});
const outcome = (attempt) => attempt.then(() => "done", () => "refused");
await outcome(fetch(`${base}/exec`, {method: "POST", mode: "no-cors", body: command}));
const outcomes = await Promise.all([
  fetch(`${base}/fs/meddled`, {method: "PUT", body: "x"}),
  fetch(`${base}/fs`).then((reply) => reply.json()),
  new Promise((onload, onerror) => document.head.append(
    Object.assign(document.createElement("script"), {src: `${base}/fs/a.js`, onload, onerror}))),
  new Promise((onopen, onerror) => Object.assign(
    new WebSocket(`${base.replace("http", "ws")}/shell?launch=touch+meddled`), {onopen, onerror})),
].map(outcome));
document.title = outcomes.join();
</script><a href="%s/shell?launch=touch+meddled">Open</a>"""


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as running:
        yield running


@pytest.fixture
async def tab(browser):
    async with open_tab(browser) as opened:
        yield opened


def screen(page):
    return page.locator(".xterm-rows")


async def enter(page, line):
    await page.keyboard.type(f"{line}\n")


async def size_of(page, label):
    await enter(page, f"echo {label}=$(stty size | tr ' ' x).")
    await expect(screen(page)).to_contain_text(shown := re.compile(rf"{label}=(\d+)x(\d+)\."))
    return tuple(map(int, shown.search(await screen(page).inner_text()).groups()))


async def test_the_shell_takes_keys_and_follows_the_windows_size(either, tab):
    page = tab.page
    await page.goto(either.url)
    await page.get_by_role("link", name="Plain shell").click()
    await expect(screen(page)).to_contain_text("sandbox:/sandbox$")

    await enter(page, "echo žluť $((6 * 7)) | tee typed")
    await expect(screen(page)).to_contain_text("žluť 42")
    wide = await size_of(page, "wide")
    await page.set_viewport_size({"width": 700, "height": 400})
    await expect(screen(page).locator("> div")).not_to_have_count(wide[0])
    narrow = await size_of(page, "narrow")

    assert (await either.get("/fs/typed")).text == "žluť 42\n"
    assert narrow[0] == await screen(page).locator("> div").count() < wide[0]
    assert narrow[1] < wide[1]
    await enter(page, "exit")
    await page.get_by_role("button", name="New shell").click()
    assert await size_of(page, "again") == narrow
    assert (tab.problems, tab.hosts) == ([], {urlsplit(either.url).netloc})


async def test_our_links_launch_at_once_and_a_typed_address_asks_once(either, tab):
    page = tab.page
    for title, _ in LAUNCHERS.values():
        await page.goto(either.url)
        await page.get_by_role("link", name=title).click()
        await expect(screen(page)).to_contain_text(f"{title} is not installed")

    await page.goto(f"{either.url}/shell?launch={quote('echo 100% >>launched')}")
    await page.get_by_role("button", name="Run it").click()
    await expect(screen(page)).to_contain_text("/sandbox$")
    await page.reload()
    await expect(screen(page)).to_contain_text("/sandbox$")

    assert (await either.get("/fs/launched")).text == "100%\n"


async def test_a_link_from_another_site_shows_its_whole_command_and_asks(either, tab):
    page, command = tab.page, "echo '<b>\u202e'" + "\n" * 3 + "touch asked"
    link = html.escape(f"{either.url}/shell?launch={quote(command)}")
    body = f'<a href="{link}">Open</a>'
    await page.route("http://other.test/", lambda r: r.fulfill(content_type="text/html", body=body))
    await page.goto("http://other.test/")

    await page.get_by_role("link").click()
    for _ in range(2):
        shown = await page.locator("#command").text_content()
        assert shown == command.replace("\u202e", r"\u202e")
        await page.reload()
    await expect(page.get_by_role("button", name="Run it")).to_be_enabled()
    assert not [url for url in tab.requests if url.startswith("ws")]
    assert (await either.get("/fs/asked")).status_code == 404

    await page.get_by_role("button", name="Run it").click()
    await expect(screen(page)).to_contain_text("/sandbox$")
    assert (await either.get("/fs/asked")).status_code == 200


async def test_the_file_browser_makes_uploads_shows_downloads_and_deletes(either, tab):
    page, text = tab.page, "\n<script>alert(1)</script> žluť"
    page.on("dialog", lambda dialog: dialog.accept("my #1 folder"))
    await page.goto(f"{either.url}/fs/")

    await page.get_by_role("button", name="New folder").click()
    await page.get_by_role("link", name="my #1 folder/").click()
    async with page.expect_file_chooser() as choosing:
        await page.get_by_role("button", name="Upload").click()
    chosen = [(MARKUP, text.encode()), ("empty", b"")]
    await (await choosing.value).set_files(
        [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in chosen]
    )
    await page.get_by_role("link", name=MARKUP).click()
    assert await page.locator("#text").text_content() == text
    async with page.expect_download() as saving:
        await page.get_by_role("link", name="Download").click()
    assert (await (await saving.value).path()).read_text() == text

    await page.get_by_role("link", name="my #1 folder").click()
    await page.get_by_role("row", name="empty").get_by_role("button", name="Delete").click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    async with page.expect_download() as saving:
        await page.get_by_role("link", name="Download zip").click()
    assert zipfile.ZipFile(await (await saving.value).path()).namelist() == [MARKUP]

    await page.get_by_role("link", name="sandbox", exact=True).click()
    await page.get_by_role("row", name="my #1").get_by_role("button", name="Delete").click()
    await expect(page.get_by_role("row", name="my #1")).to_have_count(0)
    await either.run("test ! -e 'my #1 folder'")
    assert (tab.problems, tab.hosts) == ([], {urlsplit(either.url).netloc})


async def test_the_file_browser_says_why_a_change_failed(local, tab):
    await local.put("taken", b"")
    tab.page.on("dialog", lambda dialog: dialog.accept("taken"))
    await tab.page.goto(f"{local.url}/browse")

    await tab.page.get_by_role("button", name="New folder").click()

    await expect(tab.page.get_by_role("status")).to_contain_text("/sandbox/taken has a file where")


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_every_page_fits_and_loads_nothing_from_elsewhere(browser, bought, viewport):
    name = "long" * 40
    await bought.put(f"{name}/{name}.txt", "wide " * 200)
    await bought.put("dot.svg", '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="9"/>')

    async with open_tab(browser, viewport=viewport) as tab:
        for path in ("shell", "browse", f"browse/{name}/{name}.txt", "browse/dot.svg", ""):
            await tab.page.goto(f"{bought.url}/{path}")
            assert not await tab.scrolls_sideways(), path
        await expect(tab.page.locator("#health")).to_have_text("healthy, running")

    assert (tab.problems, tab.hosts) == ([], {urlsplit(bought.url).netloc})


async def test_a_page_served_from_a_workspace_cannot_act_on_it(either, tab):
    await either.put("meddler.html", MEDDLER % (json.dumps(either.url), either.url))
    await either.put("a.js", "")
    await either.start_server()
    preview = await either.bridge()

    await tab.page.goto(f"{either.url}/fs/meddler.html")
    await expect(tab.page.get_by_role("link")).to_be_visible()
    assert [url for url in tab.requests if not url.endswith((".html", ".ico"))] == []

    for folder in (f"{either.url}/app/", preview):
        await tab.page.goto(f"{folder}meddler.html")
        assert tab.page.url == f"{preview}meddler.html"
        await expect(tab.page).to_have_title("refused,refused,refused,refused")
        await tab.page.get_by_role("link").click()
        await expect(tab.page.get_by_role("heading")).to_have_text("Run this command?")

    assert (await either.get("/fs/meddled")).status_code == 404


async def test_a_bridged_page_loads_its_modules_and_opens_its_socket(either, tab):
    script = """const socket = new WebSocket("socket");
    socket.onopen = () => socket.send("echoed");
    socket.onmessage = ({data}) => (document.title = data);"""
    await either.put("page.js", script)
    await either.put("page.html", '<script type="module" src="page.js"></script>')
    await either.start_server(8001)
    preview = await either.bridge("/site", "127.0.0.1:8001")

    for folder in (f"{either.url}/site/", preview):
        await tab.page.goto(f"{folder}page.html")
        await expect(tab.page).to_have_title("echoed")
