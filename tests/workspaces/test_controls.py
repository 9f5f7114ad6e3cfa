"""In Chromium: the owner's controls, and what could lose work or mislead."""

import asyncio
import io
import re
import wave

import pytest
from playwright.async_api import expect
from structlog.testing import capture_logs

from harness.services import eventually
from tests.support.browser import chromium, open_tab
from tests.workspaces import clients
from tests.workspaces.clients import PRICE, WorkspaceClient, buy, read_until
from tests.workspaces.test_pages import enter, in_memory, screen

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as running:
        yield running


@pytest.fixture
async def page(browser):
    """It says yes to each question while `agrees`, and keeps them in `questions`."""
    async with open_tab(browser) as tab:
        page = tab.page
        page.questions, page.agrees = [], True

        async def answer(dialog):
            page.questions.append(dialog.message)
            await (dialog.accept("taken") if page.agrees else dialog.dismiss())

        page.on("dialog", answer)
        yield page


@pytest.fixture
async def workspace(service):
    workspace = await buy(service)
    yield workspace
    await workspace.ask("DELETE", "", headers=clients.CONFIRMED)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).first


async def test_a_reload_types_nothing_into_a_program(page, workspace):
    await page.goto(f"{workspace.url}/shell")
    await enter(
        page, r"printf '\e[?1004h\e[?1004;2004l'; read -t 1 -n 3; echo ready$?; head -1 >line"
    )
    await expect(screen(page)).to_contain_text(re.compile(r"ready\d"))
    await page.keyboard.type("abc")
    await expect(screen(page)).to_contain_text("abc")

    await page.reload()
    await expect(screen(page)).to_contain_text("abc")
    await enter(page, "def")

    assert await workspace.run("until [ -s line ]; do sleep 0.05; done; cat line") == "abcdef\n"


async def test_shells_and_jobs_are_listed_reached_and_ended(page, workspace):
    job = await workspace.start(
        r"printf '0%%\r\e[1mprinted\n'; until [ -e go ]; do sleep 0.1; done; echo more; sleep 600"
    )
    async with workspace.socket("/shell?resume=lost") as socket:
        await socket.send(b"kept=$((6*7)); echo $kept; cat\n")
        await read_until(socket, "42")
    await page.goto(workspace.url)

    await button(page, "Output").click()
    await expect(page.locator("#job-output pre")).to_have_text("printed")
    await workspace.put("go", "1")
    await expect(page.locator("#job-output pre")).to_have_text("printed more")
    await button(page, "Kill").click()
    await expect(page.locator("#running-list")).to_contain_text("killed")
    await button(page, "Open").click()
    await expect(screen(page)).to_contain_text("42")
    await page.goto(workspace.url)
    await button(page, "End").click()

    await expect(page.locator("#running-list li")).to_have_count(1)
    assert ((await workspace.read(job))["status"], len(page.questions)) == ("killed", 2)


async def test_a_silent_program_in_a_shell_keeps_it_awake_without_its_tab(isolation, tmp_path):
    async with clients.local(isolation, tmp_path, workspace_idle_minutes=0.03) as workspace:
        async with workspace.socket("/shell?resume=lost") as socket:
            await socket.send(b"(echo began$?; sleep 5; echo ended >done)\n")
            await read_until(socket, "began0")
        await eventually(workspace.is_stopped)
        assert (await workspace.get("/fs/done")).text == "ended\n"


async def test_snapshots_installs_and_a_restart(page, workspace):
    await workspace.put("note", "old")
    await page.goto(workspace.url)
    await page.get_by_label("Name").fill("<b>first")
    await button(page, "Take a snapshot").dblclick()
    await expect(page.locator("#snapshot-list strong")).to_have_text(["<b>first"])
    await workspace.put("note", "new")

    page.agrees = False
    for name in ("Restore", "Delete", "Restart", "Replace the URL", "Remove the workspace"):
        await button(page, name).click()
    assert (len(page.questions), await workspace.is_running()) == (5, True)
    assert (await workspace.get("/fs/note")).text == "new"
    page.agrees = True
    await button(page, "Restore").click()
    await expect(page.locator("#snapshot-done")).to_contain_text("first")
    assert (await workspace.get("/fs/note")).text == "old"
    await button(page, "Restart").click()
    await expect(page.locator("#health")).to_contain_text("stopped")
    await button(page, "Turn installs on").click()
    await expect(button(page, "Turn installs off")).to_be_visible()
    assert len((await workspace.get("/snapshots")).json()["snapshots"]) == 1


async def test_a_new_url_and_a_removal(page, service, workspace):
    await page.goto(workspace.url)

    async with page.expect_navigation():
        await button(page, "Replace the URL").click()
    now = WorkspaceClient(page.url.partition("#")[0], service.http)
    await expect(page.locator("#whole-done")).to_contain_text(now.url)
    assert [(await each.get("/status")).status_code for each in (workspace, now)] == [404, 200]
    await button(page, "Remove the workspace").click()

    await expect(page.locator(".empty")).to_be_visible()
    for path in ("/browse", "/shell", "/fs/a"):
        assert (await page.goto(now.url + path)).status == 404


async def test_a_double_click_does_no_more_than_one(page, workspace):
    async def previews():
        return {
            it["path"]: it["previewUrl"]
            for it in (await workspace.get("/bridges")).json()["bridges"]
        }

    kept = [await workspace.bridge(path) for path in ("/a", "/b", "/c")][-1]
    await page.goto(workspace.url)

    await button(page, "Remove").dblclick(delay=150)
    await expect(page.locator("#bridge-list li")).to_have_count(2)
    await button(page, "Revoke preview").dblclick(delay=150)
    await expect(page.locator("#bridge-list")).to_contain_text("Not shared")
    page.agrees = False
    await page.get_by_label("Path").fill("c")
    await page.get_by_label("Port").fill("9")
    await button(page, "Add bridge").click()
    await eventually(lambda: len(page.questions) == 3)

    assert await previews() == {"/b": None, "/c": kept}


async def test_a_declined_upload_keeps_the_old_files_and_adds_the_new(page, workspace):
    await workspace.run("mkdir taken; echo -n old | tee a b >c")
    await page.goto(f"{workspace.url}/browse")
    await button(page, "New folder").click()
    await expect(page.locator("#notice.bad")).to_be_visible()
    page.agrees = False

    await page.set_input_files("#chosen", in_memory(a=b"1", b=b"2", c=b"3", d=b"4"))

    await expect(page.get_by_role("status")).to_have_text("1 uploaded, 3 skipped.")
    assert (await workspace.run("cat a b c d"), len(page.questions)) == ("oldoldold4", 2)


async def test_a_sound_plays_and_a_large_folder_has_pages(page, workspace):
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16_000))
    await workspace.put("a.wav", sound.getvalue())
    await workspace.run("mkdir many; cd many; touch {1000..3100}")

    await page.goto(f"{workspace.url}/fs/a.wav")
    await expect(page.locator("audio")).to_have_js_property("duration", 1)
    await page.goto(f"{workspace.url}/browse/many")
    await page.locator("[rel=next]").click()

    await expect(page.locator("a.file")).to_have_text(list(map(str, range(3000, 3101))))


async def test_added_time_takes_the_refusal_away(page, service, workspace):
    await workspace.leave_seconds(service, -1)
    name = (await workspace.get("/status")).json()["workspaceId"]
    await page.goto(f"{workspace.url}/shell")
    await expect(page.locator("#state")).to_contain_text("spent")

    await service.http.post(f"/api/workspaces/{name}/extend", headers=service.wallet().pay(PRICE))

    await expect(page.locator("#time-left")).to_contain_text("30 min")
    await expect(page.locator("#state")).not_to_contain_text("spent")


async def test_a_visitor_who_leaves_a_stream_is_no_error(service, workspace, caplog):
    answer = r"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
    server = "import socket, time\nlistener = socket.create_server(('', 8000))\nprint('up')\n"
    server += f"(held := listener.accept()[0]).send(b'{answer}')\ntime.sleep(600)"
    await workspace.read_until(await workspace.start(server, language="python"), "up")
    preview = await workspace.bridge()

    with capture_logs() as logs:
        async with service.http.stream("GET", preview) as reply:
            await anext(reply.aiter_bytes())
        await asyncio.sleep(0.5)

    assert [each["status"] for each in logs if each.get("route") == "preview"] == [200]
    assert (caplog.text, "error" in {each["log_level"] for each in logs}) == ("", False)
