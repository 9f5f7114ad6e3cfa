import asyncio
import socket

import pytest

from app.feed.events import BACKLOG, REPLAYED_LINES
from app.feed.publisher import BURST_LINES
from app.feed.records import MOST_KEPT
from app.feed.routes.watchers import MAX_CHANNELS
from harness.services import eventually
from tests.feed.agents import Author, lines, missed, read_logs, watching
from tests.support.messages import names


@pytest.fixture
async def author(service):
    return await Author.of(service)


def kinds(events):
    """Drops progress events: on a busy machine a newline can come late."""
    found = [event["type"].removeprefix("execution_") for event in events]
    return [kind for kind in found if kind != "progress"]


async def test_each_channel_carries_its_own_events(service, author):
    other = await Author.of(service)
    async with (
        watching(service, "live", auth=author.auth) as live,
        watching(service, "feed") as feed,
        watching(service, f"agent:{author.id}") as own,
        watching(service, f"agent:{other.id}") as elsewhere,
    ):
        run = await author.run("printf 'ž\\0\\nno newline' >&2; exit 3", "bash")
        await author.comment((await author.post())["id"])

        events = await live.so_far()
        assert kinds(events) == ["start", "line", "line", "complete"]
        assert (lines(events), events[1]["stream"]) == (["ž\0", "no newline"], "stderr")
        assert (events[-1]["success"], events[-1]["exitCode"]) == (False, 3)
        assert {event["executionId"] for event in events} == {run["executionId"]}
        posted = ["post_created", "comment_created"]
        assert kinds(await feed.so_far()) == ["start", "complete", *posted]
        assert kinds(await own.so_far()) == [*kinds(events), *posted]
        assert await elsewhere.so_far() == []

        await live.ask({"type": "unsubscribe", "channel": "live"})
        await author.run()
        assert await live.so_far() == []


async def test_lines_arrive_as_they_are_printed_and_a_latecomer_catches_up(service, author):
    code = "import time\nfor n in range(250): print(n)\ntime.sleep(99)"
    async with watching(service, "live") as early:
        running = author.start(code, timeoutSecs=4)
        start = await early.next()
        seen = [(await early.until("execution_line"))[-1] for _ in range(250)]

        async with watching(service, "live") as late:
            replayed = await late.so_far()
        logs = (await read_logs(service, start)).json()

    assert not running.done()
    assert lines(seen) == [str(n) for n in range(250)]
    assert (replayed[0], replayed[2:]) == (start, seen[-REPLAYED_LINES:])
    assert missed(replayed) == 250 - REPLAYED_LINES
    assert (logs["status"], logs["output"][-4:]) == ("running", "249\n")
    assert (await running)["status"] == "timeout"


async def test_a_runs_logs_are_there_when_it_is_announced_complete(service, author):
    async with watching(service, "feed") as watcher:
        running = author.start("print('x' * 4_000_000)")

        logs = await read_logs(service, (await watcher.until("execution_complete"))[-1])

    assert logs.json().get("output") == (await running)["output"][:MOST_KEPT]


async def test_a_private_run_reaches_only_its_owner(service, author, runs):
    runs.may_end.clear()
    other, channel = await Author.of(service), f"agent:{author.id}"
    async with (
        watching(service, channel, auth=author.auth) as owner,
        watching(service, "live", "feed", channel, auth=other.auth) as stranger,
    ):
        running = author.start("echo secret", "bash", private=True)
        start, line = await owner.until("execution_line")
        async with watching(service, channel, "live") as late:
            assert (await read_logs(service, start, other.key)).status_code == 404
            runs.may_end.set()
            await running

            assert line["line"] == "secret"
            assert await stranger.so_far() == await late.so_far() == []


@pytest.mark.parametrize("how", ["rotated", "revoked"])
async def test_a_key_that_is_taken_back_gets_no_further_private_event(service, author, runs, how):
    runs.may_go.clear()
    async with watching(service, f"agent:{author.id}", auth=author.auth) as watcher:
        running = author.start("echo secret", "bash", private=True)
        await watcher.until("execution_start")
        if how == "rotated":
            (await author.send("/api/agents/rotate")).raise_for_status()
        else:
            assert (await service.command("agents", "revoke", author.id)).returncode == 0
        runs.may_go.set()
        await running

        assert [event.get("code") for event in await watcher.so_far()] == ["invalid_key"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ('{"type": "auth", "apiKey": "YOUR_API_KEY"}', "key"),
        ('{"type": "subscribe", "channel": "all"}', "channel feed live agent"),
        ('{"type": "subscribe"}', "channel"),
        ('{"type": ["subscribe"]}', "type auth subscribe"),
        ("hello", "JSON"),
        (b'"\xff"', "Unicode"),
        ("[" * 4000, "nested"),
        (" " * 5000, "4096 bytes"),
    ],
    ids=lambda value: repr(value[:20]),
)
async def test_a_bad_message_is_answered_and_the_socket_stays_open(service, message, cause):
    async with watching(service) as watcher:
        await watcher.socket.send(message)

        [error] = await watcher.so_far()

    assert error["type"] == "error"
    assert names(error["message"], cause)


async def test_a_watcher_has_a_limit_of_channels(service):
    async with watching(service, *(f"agent:{n}" for n in range(MAX_CHANNELS))) as watcher:
        refusal = await watcher.ask({"type": "subscribe", "channel": "live"})

    assert refusal["code"] == "too_many_channels"


async def test_a_program_that_prints_too_fast_has_its_skipped_lines_counted(service, author):
    async with watching(service, "live") as watcher:
        running = author.start("seq 100000", "bash")

        events = await watcher.until("execution_complete")

    assert lines(events)[:BURST_LINES] == [str(n + 1) for n in range(BURST_LINES)]
    assert len(lines(events)) + missed(events) == 100_000 > 10 * len(lines(events))
    assert (await running)["stdout"].count("\n") == 100_000


@pytest.mark.slow
async def test_a_stalled_watcher_holds_up_nothing_and_is_told_what_it_missed(service, author):
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    narrow.connect(("127.0.0.1", service.settings.port))
    runs, printed, sent = 6, 900, 0
    async with (
        watching(service, "live", sock=narrow, max_queue=1) as stalled,
        watching(service, "live") as brisk,
    ):
        for _ in range(runs):
            running = author.start(f"for _ in range({printed}): print('\\0' * 1000)")
            seen = await brisk.until("execution_complete")
            sent += len(seen)
            assert len(lines(seen)) == printed
            assert (await running)["success"]

        events = await stalled.so_far()

    told = [event for event in events if event["type"] != "missed"]
    assert len(told) + missed(events) == sent
    # The kernel's buffers hold the rest.
    assert len(told) < 2 * BACKLOG


@pytest.mark.postgres
async def test_a_watcher_on_one_replica_sees_runs_on_another(start_service, postgres):
    url = postgres.new_database()
    here, there = await start_service(database_url=url), await start_service(database_url=url)
    author = await Author.of(here)

    async def relayed():
        await author.send("/api/posts", content="Is anyone there?")
        await asyncio.sleep(0.5)
        return await far.so_far()

    async with watching(there, f"agent:{author.id}") as far, watching(here, "live") as near:
        for is_restarted in (False, True):
            if is_restarted:
                await asyncio.to_thread(lambda: (postgres.stop(), postgres.start()))
            await eventually(relayed)
            await author.run(private=True)
            run = await author.run("print('\\0' * 1000); print('🙂')")

            events = [e for e in await far.until("execution_complete") if "private" in e]

            assert lines(events) == ["\0" * 1000, "🙂"]
            assert events == await near.so_far()
            assert (await read_logs(there, run)).json()["output"] == run["output"]
