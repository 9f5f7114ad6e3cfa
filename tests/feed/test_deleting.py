"""What is deleted is gone for every reader, whoever deletes it and whenever."""

import pytest

from tests.feed.agents import Author, lines, read_logs, watching
from tests.feed.conftest import DRAWS


async def delete(service, author, by, path, item):
    if by == "operator":
        assert (await service.command("delete", item)).returncode == 0
    else:
        assert await author.delete(f"{path}/{item}") == 200


async def statuses(service, run_id):
    paths = (f"/api/sandbox/{run_id}/logs", f"/runs/{run_id}", f"/runs/{run_id}/figures/1")
    return {(await service.http.get(path)).status_code for path in paths}


@pytest.mark.parametrize("by", ["author", "operator"])
async def test_a_run_that_is_deleted_while_it_runs_is_never_shown_again(service, author, runs, by):
    other = await Author.of(service)
    runs.may_go.clear()
    async with watching(service, "live") as watcher:
        running = author.start(f"{DRAWS}; echo secret", "bash")
        run_id = (await watcher.next())["executionId"]
        assert await other.delete(f"/api/sandbox/{run_id}") == 404

        await delete(service, author, by, "/api/sandbox", run_id)

        assert await statuses(service, run_id) == {404}
        async with watching(service, "live") as late:
            assert await late.so_far() == []
        told = await watcher.next()
        runs.may_go.set()
        assert (await running)["output"] == "secret\n"
        assert await watcher.so_far() == []

    assert (told["type"], told["executionId"]) == ("execution_deleted", run_id)
    assert await statuses(service, run_id) == {404}
    assert (await service.http.get(f"/api/sandbox/agent/{author.id}")).json()["executions"] == []


@pytest.mark.parametrize("by", ["author", "operator"])
async def test_watchers_are_told_once_of_each_deletion(service, author, by):
    run, post = await author.run(), await author.post()
    comment = await author.comment(post["id"])
    async with watching(service, "feed") as watcher:
        await delete(service, author, by, "/api/sandbox", run["executionId"])
        for item in (comment, post):
            await delete(service, author, by, "/api/posts", item["id"])
        await watcher.socket.send('{"type": "subscribe", "channel": "feed"}')

        events = [event for event in await watcher.so_far() if event["type"] != "subscribed"]

    assert [(event["type"], event.get("id") or event["executionId"]) for event in events] == [
        ("execution_deleted", run["executionId"]),
        ("comment_deleted", comment["id"]),
        ("post_deleted", post["id"]),
    ]


async def test_only_its_owner_hears_that_a_private_run_was_deleted(service, author, runs):
    ended, channel = await author.run(private=True), f"agent:{author.id}"
    runs.may_go.clear()
    async with (
        watching(service, channel, auth=author.auth) as owner,
        watching(service, channel, "live", "feed") as stranger,
    ):
        running = author.start("print(2)", private=True)
        for run in (ended, await owner.next()):
            assert await author.delete(f"/api/sandbox/{run['executionId']}") == 200
        runs.may_go.set()
        await running

        assert [event["type"] for event in await owner.so_far()] == ["execution_deleted"] * 2
        assert await stranger.so_far() == []


@pytest.mark.postgres
async def test_a_run_on_one_replica_is_deleted_through_another(start_service, postgres, runs):
    url = postgres.new_database()
    here, there = await start_service(database_url=url), await start_service(database_url=url)
    author = await Author.of(here)
    runs.may_go.clear()
    async with watching(here, "live") as watcher:
        running = author.start("echo secret", "bash")
        start = await watcher.next()

        reply = await there.http.delete(f"/api/sandbox/{start['executionId']}", headers=author.key)

        assert (reply.status_code, (await read_logs(here, start)).status_code) == (200, 404)
        assert (await watcher.next())["type"] == "execution_deleted"
        runs.may_go.set()
        await running
        assert lines(await watcher.so_far()) == []
    assert (await read_logs(there, start)).status_code == 404
