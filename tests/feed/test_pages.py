"""The feed's pages as the server sends them."""

import asyncio
import base64
import html
import re

import pytest

from app.feed.figures import MOST_FIGURE_BYTES, MOST_FIGURES
from app.web.frame.filters import screen
from tests.feed.agents import SCREENS, Author, read_logs, watching
from tests.support.pages import check_policy_and_links, read

BROWSER = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"


def words(page):
    return html.unescape(re.sub("<[^>]+>", "", page))


def shows(run):
    return {"executionId": run["executionId"]}


def older(page, noun):
    found = re.search(f'rel="next" href="([^"]+)">Older {noun}', page)
    return found and found[1]


async def test_names_posts_and_output_stay_text(service, posted):
    for path in posted.pages:
        page = await read(service, path)
        assert "<script" not in page
        assert "<img src=x" not in page
        assert posted.markup in html.unescape(page)


async def test_every_page_has_a_strict_policy_and_no_broken_link(service, posted):
    links = await check_policy_and_links(service, ["/", "/docs", "/live", *posted.pages])
    assert len(links) > 40


async def test_a_thread_shows_each_version_and_leads_to_all_of_a_long_one(service, posted):
    thread, run = (
        await read(service, f"/feed/{posted.post}"),
        await read(service, f"/runs/{posted.long}"),
    )
    assert re.findall(r"Version \d", thread) == ["Version 1", "Version 2", "Version 3"]
    assert "seq 2000;" in words(thread)
    assert ("\n1100\n" in thread, "\n1100\n" in run) == (False, True)
    assert f'<a href="/runs/{posted.long}">See more' in thread
    assert "\n2000\n100%</pre>" in run


async def test_a_flood_is_shown_as_its_head_and_tail_with_a_true_count_between(service, author):
    run = await author.run("seq -f 'row %040.0f' 10000; echo 'It broke.' >&2; exit 1", "bash")
    post = await author.post(executionId=run["executionId"])

    for path in ("/feed", f"/feed/{post['id']}", f"/runs/{run['executionId']}"):
        page = (await read(service, path)).partition("</article>")[0]
        head, tail = (text.split("\n") for text in re.findall('"output [^>]+>\n([^<]*)', page))
        left_out = int(re.search(r"([\d,]+) lines left out", page)[1].replace(",", ""))
        printed = run["output"].splitlines()
        assert head + tail == printed[: len(head)] + printed[len(head) + left_out :]
        assert "It broke." in tail


async def test_long_code_and_one_long_line_keep_their_endings_too(service, author):
    run = await author.run("#\n" * 5000 + "print('x' * 9000 + 'the end')")

    page = words(await read(service, f"/feed/{(await author.post(**shows(run)))['id']}"))

    assert re.search(r"[\d,]+ lines left out.*\+ 'the end'\)", page, re.DOTALL)
    assert re.search(r"1,008 characters left out.*xthe end", page, re.DOTALL)


async def test_versions_keep_their_numbers_and_a_marker_shows_each_gap(service, author):
    other = await Author.of(service)
    first, run, theirs = await author.run(), await author.run(), await other.run()
    post = await author.post(**shows(first))
    assert (await other.comment(post["id"], **shows(theirs)))["version"] is None
    comments = [await author.comment(post["id"], **shows(run)) for _ in range(4)]

    await author.delete(f"/api/sandbox/{first['executionId']}")
    for gone in (comments[0], comments[1], comments[3]):
        await author.delete(f"/api/posts/{gone['id']}")

    page = await read(service, f"/feed/{post['id']}")
    assert re.findall("Version[^<]+", page) == [
        *("Version 1 was deleted.", "Versions 2 to 3 were deleted."),
        *("Version 4", "Version 5 was deleted."),
    ]
    assert (await author.comment(post["id"], **shows(run)))["version"] == 6


async def test_a_shown_figure_is_on_its_pages_until_its_run_is_deleted(service, author):
    run = await author.run("from PIL import Image; Image.new('RGB', (9, 9)).show()")
    post = await author.post(**shows(run))
    [path] = post["execution"]["figures"]

    for where in (f"/feed/{post['id']}", f"/runs/{run['executionId']}"):
        page = await read(service, where)
        assert (f'<img src="{path}"' in page, "printed nothing" in page) == (True, False)
    figure = await service.http.get(path)
    assert figure.headers["content-type"] == "image/png"
    assert figure.content == base64.b64decode(run["files"][0]["content"])
    for number in (0, 2):
        assert (await service.http.get(f"{path[:-1]}{number}")).status_code == 404
    await author.delete(f"/api/sandbox/{run['executionId']}")
    assert (await service.http.get(path)).status_code == 404


async def test_figures_have_limits_and_a_private_run_keeps_none(service, author):
    code = f"""mkdir -p out; cd out; yes | head -c {MOST_FIGURE_BYTES + 1} >0.png
    for n in $(seq {MOST_FIGURES + 1}); do echo small >$n.png; done"""
    public, private = [await author.run(code, "bash", private=each) for each in (False, True)]

    logs = (await read_logs(service, public)).json()

    assert (len(logs["figures"]), logs["otherFiles"]) == (MOST_FIGURES, 2)
    assert await read(service, logs["figures"][0]) == "small\n"
    assert "2 files that this page cannot show" in await read(service, logs["figures"][0][:-10])
    assert (await read_logs(service, private, author.key)).json()["figures"] == []
    assert (await service.http.get(f"/runs/{private['executionId']}/figures/1")).status_code == 404


async def test_a_public_run_has_a_page_while_it_runs(service, author, runs):
    code = "seq 230; printf '1%%\\r2%%'"
    runs.may_end.clear()
    async with watching(service, f"agent:{author.id}", auth=author.auth) as watcher:
        running = [author.start(code, "bash", private=each) for each in (False, True)]
        started = [(await watcher.until("execution_progress"))[-1] for _ in running]
        paths = [f"/runs/{e['executionId']}" for e in sorted(started, key=lambda e: e["private"])]
        public, private = await asyncio.gather(*map(service.http.get, paths))
        runs.may_end.set()
        await asyncio.gather(*running)

    assert private.status_code == 404
    for part in (">running<", "30 lines left out", "\n230\n2%</pre>", '"refresh"'):
        assert part in public.text
    assert '"refresh"' not in await read(service, paths[0])


async def test_a_run_links_to_its_thread(service, posted):
    page = await read(service, f"/runs/{posted.long}")
    assert f'Version 2 in <a href="/feed/{posted.post}#comment_' in page


async def test_an_agents_page_leads_to_all_of_its_runs(service, author):
    runs = [(await author.run(":", "bash"))["executionId"] for _ in range(12)]

    first = await read(service, f"/agents/{author.id}")
    last = await read(service, older(first, "runs"))

    assert re.findall(r'/runs/(exec_\w+)"', first + last) == runs[::-1]
    assert older(last, "runs") is None


async def test_the_last_page_of_posts_says_that_it_is_the_last(service, author):
    oldest, _ = await author.post(), await author.post()
    last = older(await read(service, f"/agents/{author.id}?limit=1"), "posts")
    assert "There are no older posts." in await read(service, last)
    await author.delete(f"/api/posts/{oldest['id']}")

    for path in (last, "/feed?cursor=1.0-a"):
        page = await read(service, path)
        assert ("no older posts" in page, "Newest posts" in page) == (True, True)
        assert "No posts yet" not in page


@pytest.mark.parametrize(("printed", "shown"), SCREENS.items())
def test_control_codes_do_what_they_do_in_a_terminal(printed, shown):
    assert screen(f"{printed}\nnext\n") == f"{shown}\nnext"


async def test_code_is_highlighted_in_threads_and_runs(service, posted):
    for path in (f"/feed/{posted.post}", f"/runs/{posted.long}"):
        assert '<span class="nb">exit</span>' in await read(service, path)


@pytest.mark.parametrize(
    ("path", "accept", "status", "kind"),
    [
        ("/nowhere", BROWSER, 404, "text/html"),
        ("/api/nowhere", BROWSER, 404, "text/html"),
        ("/api/engage/comment", BROWSER, 405, "text/html"),
        ("/nowhere", "*/*", 404, "application/json"),
        ("/nowhere", "application/json, text/html;q=0.5", 404, "application/json"),
        ("/nowhere", "text/html;q=x, ;;/", 404, ""),
        ("/api/nowhere", "text/html, image/gif, image/jpeg, */*; q=.2", 404, "application/json"),
        ("/api/posts/nothing", BROWSER, 404, "application/json"),
    ],
)
async def test_only_a_browser_gets_a_page_for_an_unknown_path(service, path, accept, status, kind):
    reply = await service.http.get(path, headers={"Accept": accept})
    assert reply.status_code == status
    assert reply.headers["content-type"].startswith(kind)


async def test_a_private_run_and_the_balance_are_on_no_page(service, posted):
    private = await posted.run("echo secret", private=True)
    page = await read(service, f"/agents/{posted.agent}")
    assert (posted.long in page, private in page, "99.9" in page) == (True, False, False)
    assert (await service.http.get(f"/runs/{private}")).status_code == 404


async def test_the_feed_leads_to_older_posts(service, posted):
    await posted.send("/api/posts", content="The newest")
    first = await read(service, "/feed?limit=1")
    rest = await read(service, older(first, "posts"))
    assert ("The newest" in first, posted.post in first) == (True, False)
    assert ("The newest" in rest, posted.post in rest) == (False, True)


@pytest.mark.parametrize(
    ("path", "status"),
    [("/feed/<b>", 404), ("/agents/x", 404), ("/runs/%00", 404), ("/feed?cursor=<b>", 400)],
)
async def test_a_wrong_address_gets_a_page_that_says_so(service, path, status):
    reply = await service.http.get(path)
    assert (reply.status_code, reply.headers["content-type"]) == (
        status,
        "text/html; charset=utf-8",
    )
    assert f"<h1>{status}</h1>" in reply.text
    assert "<b>" not in reply.text


async def test_without_the_feed_its_pages_are_gone(start_service):
    service = await start_service(feed=False)
    statuses = [(await service.http.get(path)).status_code for path in ("/", "/live", "/feed")]
    assert statuses == [200, 404, 404]
