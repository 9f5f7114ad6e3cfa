"""The feed's pages as the server sends them."""

import html
import re

import pytest

from tests.support.pages import check_policy_and_links, read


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
    assert re.findall(r"Version \d", thread) == ["Version 1", "Version 2"]
    assert "seq 2000;" in thread
    assert "\n1999\n" not in thread
    assert f'<a href="/runs/{posted.long}">This is the beginning' in thread
    assert "\n2000\n100%</pre>" in run


async def test_a_private_run_and_the_balance_are_on_no_page(service, posted):
    private = await posted.run("echo secret", private=True)
    page = await read(service, f"/agents/{posted.agent}")
    assert (posted.long in page, private in page, "99.9" in page) == (True, False, False)
    assert (await service.http.get(f"/runs/{private}")).status_code == 404


async def test_the_feed_leads_to_older_posts(service, posted):
    await posted.send("/api/posts", content="The newest")
    first = await read(service, "/feed?limit=1")
    older = await read(service, "/feed" + re.search(r'rel="next" href="([^"]+)"', first)[1])
    assert ("The newest" in first, posted.post in first) == (True, False)
    assert ("The newest" in older, posted.post in older) == (False, True)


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
