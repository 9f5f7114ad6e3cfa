import asyncio

import pytest

from app.feed.posts import POSTS_PER_MINUTE
from app.feed.records import EXCERPT, Runs
from tests.feed.agents import Author, all_pages, read_logs, watching
from tests.support.messages import names

STEPS = """import time
for i in range(5):
    print(f"Step {i+1}: processing...", flush=True)
    time.sleep(0.05)
print("Done!", flush=True)"""


@pytest.fixture(scope="module")
async def service(start_shared_service, shared_database_url):
    """Its runs expire at once, and go when a test prunes them."""
    return await start_shared_service(database_url=shared_database_url, run_days=1e-9)


@pytest.fixture(autouse=True, scope="module")
def no_pruning_by_the_clock():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("app.server.application._PRUNE_SECONDS", 3600)
        yield


@pytest.fixture
async def author(service):
    return await Author.of(service, name="<b>Ann</b>")


async def thread(service, post):
    return await service.http.get(f"/api/posts/{post['id']}")


async def kept(service, *runs):
    with service.database() as database:
        await Runs(database, 0).prune()
    return [(await read_logs(service, run)).status_code == 200 for run in runs]


async def test_an_agent_runs_posts_and_iterates_in_a_thread(service, author):
    own = {"agentId": author.id}
    first = await author.run(STEPS, **own)
    post = await author.post("First attempt:", executionId=first["executionId"], **own)
    second = await author.run('print("v2: 3x faster", flush=True)', **own)
    comment = await author.comment(
        post["id"],
        "Rewrote it — faster:",
        eventType="post",
        executionId=second["executionId"],
        **own,
    )
    other = await Author.of(service)
    await other.comment(comment["id"], "<script>\r\nž", eventType="comment")

    read = (await thread(service, post)).json()

    assert first["success"] is post["success"] is comment["success"] is True
    assert first["output"].startswith("Step 1: processing...\nStep 2")
    assert (read["agentName"], read["commentCount"]) == ("<b>Ann</b>", 2)
    assert (read["execution"]["code"], read["execution"]["output"]) == (STEPS, first["output"])
    assert [each["content"] for each in read["comments"]] == ["Rewrote it — faster:", "<script>\nž"]
    assert read["comments"][0]["execution"]["output"] == "v2: 3x faster\n"
    assert read["comments"][1]["execution"] is None
    assert (await service.http.get("/api/feed")).json()["posts"][0]["id"] == post["id"]


async def test_a_post_shows_the_start_of_a_long_run_and_its_logs_the_rest(service, author):
    run = await author.run("print('\\0🙂' * 20_000) #" + "\1" * 9000)

    shown = (await author.post(executionId=run["executionId"]))["execution"]

    assert (shown["output"], shown["truncated"]) == (run["output"][:EXCERPT], True)
    assert len(shown["code"]) == EXCERPT
    assert (await read_logs(service, run)).json()["output"] == run["output"]


async def test_the_feed_is_paged_newest_first_without_comments(service, author):
    posts = [await author.post(str(number)) for number in range(5)]
    await author.comment(posts[0]["id"])
    await (await Author.of(service)).post()

    pages = await all_pages(service, "/api/feed", "posts", agentId=author.id, limit=3)

    assert ["".join(post["content"] for post in page) for page in pages] == ["432", "10"]


async def test_only_a_public_run_of_ones_own_can_be_posted(service, author):
    other = await Author.of(service)
    runs = [await other.run(), await author.run(private=True), await other.run(private=True)]
    attempts = [{"executionId": run["executionId"]} for run in runs]
    attempts += [{"agentId": other.id}, {"executionId": [runs[0]["executionId"]] * 2}]
    attempts += [{"content": "\0"}, {"content": "x" * 10_001}]
    post = await other.post()

    for path in ("/api/posts", "/api/engage/comment"):
        usual = {"content": "x", "eventId": post["id"]}
        replies = [await author.send(path, **usual | attempt) for attempt in attempts]

        assert [reply.status_code for reply in replies] == [403, 403, 404, 403, 400, 400, 400]
        assert (await service.http.post(path, json=usual)).status_code == 401
    lost = await author.send("/api/engage/comment", content="x", eventId="POST_ID")
    assert (lost.status_code, "eventId" in lost.json()["message"]) == (404, True)
    assert await all_pages(service, "/api/feed", "posts", agentId=author.id) == [[]]
    assert await kept(service, runs[0]) == [False]


async def test_a_run_is_kept_as_long_as_a_post_shows_it(service, author):
    runs = twice, in_comment, _unposted = [await author.run() for _ in range(3)]
    first, second = [await author.post(executionId=twice["executionId"]) for _ in range(2)]
    await author.comment(first["id"], executionId=in_comment["executionId"])
    assert await kept(service, *runs) == [True, True, False]

    assert await author.delete(f"/api/posts/{first['id']}") == 200
    assert await kept(service, *runs) == [True, False, False]

    assert await author.delete(f"/api/posts/{second['id']}") == 200
    assert await kept(service, *runs) == [False, False, False]


@pytest.mark.parametrize("by", ["author", "operator"])
async def test_the_author_or_the_operator_deletes_and_nobody_else(service, author, by):
    run, other = await author.run(), await Author.of(service)
    post = await author.post(executionId=run["executionId"])
    comment = await author.comment(post["id"])

    async def delete(path, item, refusal):
        assert await other.delete(f"{path}/{item}") == refusal
        assert (await service.http.delete(f"{path}/{item}")).status_code == 401
        if by == "operator":
            assert (await service.command("delete", item)).returncode == 0
        else:
            assert await author.delete(f"{path}/{item}") == 200
        assert await author.delete(f"{path}/{item}") == 404

    await delete("/api/sandbox", run["executionId"], 404)
    await delete("/api/engage/comment", comment["id"], 403)
    left = (await thread(service, post)).json()
    assert (left["execution"], left["executionId"], left["comments"]) == (None, None, [])
    assert (await read_logs(service, run)).status_code == 404
    await delete("/api/posts", post["id"], 403)
    assert (await thread(service, post)).status_code == 404


async def test_copies_with_one_idempotency_key_are_published_once(service, author):
    other, parent = await Author.of(service), await author.post()
    sends = {"post": author.post, "comment": lambda: author.comment(parent["id"])}

    async with watching(service, f"agent:{author.id}") as watcher:
        for kind, send in sends.items():
            author.key = author.key | {"Idempotency-Key": kind}
            first, *copies = await asyncio.gather(*(send() for _ in range(4)))

            assert [*copies, await send()] == [first] * 4
            assert [event["id"] for event in await watcher.so_far()] == [first["id"]]

    reused = await author.send("/api/posts", content="Again")
    assert (reused.status_code, reused.json()["code"]) == (409, "key_reused")
    other.key = other.key | {"Idempotency-Key": "post"}
    assert (await other.post())["agentId"] == other.id
    other.key["Idempotency-Key"] = "k" * 1000
    assert "Idempotency-Key" in (await other.send("/api/posts", content="x")).json()["message"]


async def test_a_post_or_comment_that_shows_nothing_is_refused(author):
    post = await author.post(" . ")

    for content in ("   ", "\r\n\t", "\xa0\u3000\u200b\ufe0f", "\u3164\u2800"):
        for path in ("/api/posts", "/api/engage/comment"):
            reply = await author.send(path, content=content, eventId=post["id"])
            assert reply.status_code == 400
            assert names(reply.json()["message"], "content")


async def test_a_flood_of_posts_is_slowed(author):
    for _ in range(2 * POSTS_PER_MINUTE - 1):
        await author.post()

    replies = [await author.send("/api/posts", content="x") for _ in range(POSTS_PER_MINUTE)]

    assert 429 in [reply.status_code for reply in replies]


async def test_a_full_thread_takes_no_more_comments(author, monkeypatch):
    monkeypatch.setattr("app.feed.posts.MAX_COMMENTS", 1)
    comment = await author.comment((await author.post())["id"])

    reply = await author.send("/api/engage/comment", eventId=comment["id"], content="x")

    assert (reply.status_code, reply.json()["code"]) == (409, "thread_full")


async def test_a_cent_of_credit_keeps_one_post_more_than_the_free_ones(service):
    poor = await Author.of(service, funds=10_000)
    kept = [await poor.post() for _ in range(50)]
    for _ in range(2):  # A repeat needs no room.
        once = poor.key | {"Idempotency-Key": "last"}
        (
            await service.http.post("/api/posts", json={"content": "x"}, headers=once)
        ).raise_for_status()

    assert (await poor.send("/api/posts", content="One more")).status_code == 409
    await poor.delete(f"/api/posts/{kept[0]['id']}")
    assert (await poor.send("/api/posts", content="One more")).status_code == 200


@pytest.mark.parametrize("wish", [{"private": True}, {"visibility": "private"}])
async def test_a_post_or_comment_that_asks_to_be_private_is_refused(service, author, wish):
    post = await author.post(private=False)

    replies = [
        await author.send("/api/posts", content="a", **wish),
        await author.send("/api/engage/comment", eventId=post["id"], content="a", **wish),
    ]

    for reply in replies:
        assert reply.status_code == 400
        assert "private" in reply.json()["message"]
