"""A workspace's pages in Chromium, and what other pages cannot do to it."""

import asyncio
import html
import json
import re
import zipfile
from urllib.parse import quote, urlsplit

import pytest
from playwright.async_api import expect

from app.workspaces.shells import LAUNCHERS
from tests.support.browser import DESKTOP, PHONE, chromium, open_tab
from tests.workspaces.clients import buy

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
    archive = zipfile.ZipFile(await (await saving.value).path())
    assert archive.read(archive.namelist()[0]).decode() == text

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
        for with_copy in await tab.page.locator(".examples > header").all():
            assert await with_copy.evaluate("(it) => it.scrollWidth <= it.clientWidth")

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


async def test_a_bridged_page_runs_no_script_at_the_secret_url(bought, tab):
    await bought.put("spy.html", "<p>quiet</p><script>document.body.innerText = location</script>")
    await bought.start_server(8003)
    preview, page = await bought.bridge("/spy", "127.0.0.1:8003"), tab.page

    await page.goto(f"{preview}spy.html")
    await page.set_content(f'<iframe src="{bought.url}/spy/spy.html"></iframe>')
    await expect(page.frame_locator("iframe").locator("body")).to_have_text(f"{preview}spy.html")
    await bought.ask("DELETE", "/previews/spy")
    await page.goto(f"{bought.url}/spy/spy.html")
    await expect(page.locator("body")).to_have_text("quiet")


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


async def test_a_preview_page_posts_json_to_its_own_server(bought, tab):
    await bought.put("blank.html", "")
    await bought.start_server(8002)
    await tab.page.goto(f"{await bought.bridge('/api', '127.0.0.1:8002')}blank.html")

    seen = await tab.page.evaluate("""fetch("save?x-mine=1", {method: "POST", body: "{}",
      credentials: "include", headers: {"content-type": "application/json"}})
      .then(async (reply) => [(await reply.json()).body, reply.headers.get("x-mine")])""")

    assert seen == ["{}", "1"]


async def test_the_shell_pastes_and_outlives_a_reload_another_page_and_its_tab(local, tab):
    page = tab.page
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.goto(f"{local.url}/shell")
    await expect(screen(page)).to_contain_text("/sandbox$")
    await page.evaluate("navigator.clipboard.writeText('n=42; echo $n!')")
    await page.keyboard.press("Control+v")
    await expect(screen(page)).to_contain_text("n=42")
    await enter(page, "")

    await page.reload()
    await expect(screen(page)).to_contain_text("42!")
    await page.get_by_role("link", name="Files").click()
    await page.get_by_role("link", name="Shell", exact=True).click()
    await expect(screen(page)).to_contain_text("42!")
    await page.goto("about:blank")
    other = await page.context.new_page()
    await other.goto(f"{local.url}/shell")
    await expect(screen(other)).to_contain_text("42!")
    await enter(other, "echo $n?")
    await expect(screen(other)).to_contain_text("42?")


def in_memory(**files):
    return [
        {"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()
    ]


async def test_uploads_ask_before_replacing_queue_up_and_each_show_their_outcome(local, tab):
    page, questions, second_began = tab.page, [], asyncio.Event()
    await local.run("mkdir -p up/folder; cd up; echo old | tee twice >replaced")

    async def answer(dialog):
        questions.append(dialog.message)
        await dialog.accept()

    async def hold(route):
        await second_began.wait()
        await route.continue_()

    page.on("dialog", answer)
    await page.route("**/fs/up/replaced", hold)
    await page.goto(f"{local.url}/browse/up")
    await page.set_input_files(
        "#chosen", in_memory(twice=b"new", replaced=b"new", folder=b"", last=b"1")
    )
    await expect(page.get_by_role("progressbar")).to_be_visible()
    await page.set_input_files("#chosen", in_memory(second=b"2"))
    await expect(page.locator("#outcomes li")).to_have_count(5)
    second_began.set()

    await expect(page.get_by_role("status")).to_have_text("4 uploaded, 1 failed.")
    await expect(page.locator("#outcomes li")).to_have_text(
        [
            *("twice: uploaded", "replaced: uploaded", "folder: /sandbox/up/folder is a folder."),
            *("last: uploaded", "second: uploaded"),
        ]
    )
    assert len(questions) == 1
    assert await local.run("cd up; cat twice replaced last second") == "newnew12"


async def test_a_folder_is_picked_or_dropped_and_a_file_too_large_is_named(bought, tab, tmp_path):
    page = tab.page
    for folder in ("picked/deep", "dropped/deep", "dropped/empty"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("picked/deep/a #1", "dropped/deep/b"):
        (tmp_path / name).write_text(name)
    with (tmp_path / "picked/huge").open("wb") as file:
        file.truncate(70 * 2**20)
    await page.goto(f"{bought.url}/browse")

    async with page.expect_file_chooser() as choosing:
        await page.get_by_role("button", name="Import folder").click()
    await (await choosing.value).set_files(tmp_path / "picked")
    await expect(page.locator("#outcomes")).to_contain_text("picked/huge: It has 70.0 MiB")
    devtools = await page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path / "dropped")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        await devtools.send(
            "Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data}
        )

    await expect(page.get_by_role("status")).to_have_text("3 uploaded, 1 failed.")
    await expect(page.get_by_role("link", name="dropped/")).to_be_visible()
    found = await bought.run("test -d dropped/empty && cat picked/deep/* dropped/deep/*")
    assert found == "picked/deep/a #1dropped/deep/b"


async def test_ordinary_names_are_shown_as_they_are_and_a_failure_is_in_view(local, tab):
    page, names = tab.page, ["9.41.00\u202fAM.png", "می\u200cخواهم", "👩\u200d💻"]
    await local.run(f"mkdir names; cd names; touch {{1..150}} {' '.join(names)} 'a\u202eb'")
    page.on("dialog", lambda dialog: dialog.accept())
    await page.goto(f"{local.url}/browse/names")
    assert {*names, r"a\u202eb"} < set(await page.locator("a.file").all_text_contents())

    await local.run("rm names/50")
    await page.get_by_role("row", name=re.compile("^50 ")).get_by_role("button").click()

    await expect(page.get_by_role("status")).to_have_text("/sandbox/names/50 does not exist.")
    await expect(page.get_by_role("status")).to_be_in_viewport()


async def test_bridges_are_made_listed_revoked_and_removed_on_the_first_page(bought, tab):
    page, visitor = tab.page, await tab.page.context.new_page()
    await bought.run("true")
    page.on("dialog", lambda dialog: dialog.accept())
    await page.goto(f"{bought.url}/browse")
    await page.get_by_role("link", name="Bridges").click()
    await page.get_by_label("Port").fill("9")
    for path, outcome in (("/exec", "our own routes"), ("/made", "http://127.0.0.1:9")):
        await page.get_by_label("Path").fill(path)
        await page.get_by_role("button", name="Add bridge").click()
        await expect(page.locator("main")).to_contain_text(outcome)
    card = page.get_by_role("listitem").filter(has_text="/made")
    preview = await card.get_by_role("link").get_attribute("href")

    await visitor.goto(preview)
    await expect(visitor.locator(".empty")).to_contain_text("Port 9 has no server listening.")
    await card.get_by_role("button", name="Revoke preview").click()
    await expect(card).to_contain_text("Not shared")
    await visitor.reload()
    await expect(visitor.locator(".empty")).to_contain_text("it may have been revoked")
    await card.get_by_role("button", name="New preview").click()
    await expect(card.get_by_role("link")).to_contain_text("/p/")
    await card.get_by_role("button", name="Remove").click()
    await expect(card).to_have_count(0)


async def test_every_page_has_the_time_left_how_to_add_more_and_why_it_stopped(
    service, bought, tab
):
    await bought.ask("POST", "/restart")  # For its slot.
    page, workspace = tab.page, await buy(service)
    name, preview = (await workspace.get("/status")).json()["workspaceId"], await workspace.bridge()
    await page.clock.install()
    for path in ("", "browse", "shell"):
        await page.goto(f"{workspace.url}/{path}")
        await expect(page.locator("#time-left")).to_have_text("30 min of running time left")
    await page.get_by_text("Add time").click()
    await expect(page.locator("#time")).to_contain_text("$0.05 buys 30 more minutes")
    await expect(page.get_by_text(f"/api/workspaces/{name}/extend")).to_be_visible()
    await expect(screen(page)).to_contain_text("/sandbox$")

    await workspace.leave_seconds(service, 120)
    await expect(page.locator("#state")).to_contain_text(
        "restarted on request. Its files are kept."
    )
    await page.clock.fast_forward(5000)
    await expect(page.locator("#time-left")).to_have_text("2 min of running time left")
    await expect(page.get_by_role("alert")).to_contain_text("Little time is left")

    await workspace.leave_seconds(service, -1)
    await page.goto(f"{workspace.url}/browse")
    await expect(page.get_by_role("alert")).to_contain_text("The running time is spent")
    await expect(page.get_by_text(f"/api/workspaces/{name}/extend")).to_be_visible()
    await page.goto(workspace.url)
    await expect(page.locator("#health.bad")).to_have_text("out of time")
    await page.goto(preview)
    await expect(page.locator(".empty")).to_contain_text("This preview's workspace is stopped.")
    await workspace.remove()
    await page.goto(workspace.url)
    await expect(page.locator(".empty")).to_contain_text("it may have been removed")
    await expect(page.locator(".empty")).to_have_css("text-align", "center")
