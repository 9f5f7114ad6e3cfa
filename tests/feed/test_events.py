"""Every line is either shown to a watcher or counted in a notice."""

import asyncio
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.agents.registry import Agent
from app.feed.events import BACKLOG, Hub
from app.feed.publisher import BURST_LINES, LAST_LINES, LONGEST_LINE, RunPublisher
from app.sandbox.tiers import TIERS
from harness.services import eventually, program
from tests.feed.agents import lines, missed
from tests.support.programs import read_program

AGENT = Agent("agent_" + "a" * 32, "🙂" * 64, False, 0, 0, None)


def publisher(hub, run_id="exec_" + "0" * 32):
    return RunPublisher(hub, run_id, AGENT, read_program(program("1"), TIERS["basic"]))


def publish(*chunks):
    async def tell():
        with publisher(hub) as telling:
            for chunk in chunks:
                telling.on_output("stdout", chunk)

    hub, events = Hub(), []
    hub.relay = events.append
    with ThreadPoolExecutor(1) as thread:  # The caller may be in an event loop of its own.
        thread.submit(asyncio.run, tell()).result()
    return events


async def drain(inbox):
    inbox.put('{"data": null}')
    events = []
    while event := json.loads(await inbox.next())["data"]:
        events.append(event)
    return events


@given(st.lists(st.text("a\n\r🙂", max_size=20), max_size=20))
def test_lines_do_not_depend_on_how_output_is_cut(chunks):
    *whole, rest = "".join(chunks).split("\n")

    assert lines(publish(*chunks)) == whole + ([rest] if rest else [])


@pytest.mark.parametrize("length", [LONGEST_LINE, LONGEST_LINE + 1, 5 * LONGEST_LINE])
def test_a_long_line_comes_in_pieces_that_fit_a_postgres_notification(length):
    events = publish("\0" * length + "\n")

    assert "".join(lines(events)) == "\0" * length
    assert all(lines(events))
    assert max(len(json.dumps(event)) for event in events) < 7900


@given(st.lists(st.integers(0, 2 * BURST_LINES) | st.integers(0, 2 * LAST_LINES), max_size=6))
def test_a_floods_last_lines_are_shown_and_all_are_numbered_or_counted(sizes):
    numbers = itertools.count(1)
    events = publish(*("".join(f"{next(numbers)}\n" for _ in range(size)) for size in sizes))

    printed = [str(number + 1) for number in range(sum(sizes))]
    assert lines(events)[-LAST_LINES:] == printed[-LAST_LINES:]
    assert lines(events) == [str(event["number"]) for event in events if "number" in event]
    assert len(lines(events)) + missed(events) == len(printed)


def test_a_progress_bar_is_one_line_however_often_it_is_drawn():
    [line] = lines(publish(*(f"\r{step} of 5000" for step in range(5001))))

    assert line.endswith("\r5000 of 5000")


async def test_what_waits_is_shown_although_the_program_prints_no_more():
    hub = Hub()
    with hub.watch() as inbox, hub.watch() as late, publisher(hub) as telling:
        hub.subscribe(inbox, "live")
        telling.on_output("stdout", "line\n" * 5000 + "last\n1%\r2%")
        events = []
        while not events or events[-1]["type"] != "execution_progress":
            events.append(json.loads(await inbox.next())["data"])
        hub.subscribe(late, "live")

        assert [event["line"] for event in events[-2:]] == ["last", "1%\r2%"]
        assert (await drain(late))[-2:] == events[-2:]


@pytest.mark.parametrize(
    ("first", "later", "shown"),
    [
        ([("stdout", "1"), ("stdout", "\n")], "2", []),
        ([("stderr", "Wait...")], "2", ["Wait..."]),
        ([("stdout", "\r1%"), ("stdout", "\rlogged\n")], "\r2%", ["\r2%"]),
    ],
    ids=["after a line", "beside a prompt", "a bar among lines"],
)
async def test_a_line_is_progress_only_if_it_has_waited_or_is_a_bar(first, later, shown):
    hub, events = Hub(), []
    hub.relay = events.append
    with publisher(hub) as telling:
        for stream, chunk in first:
            telling.on_output(stream, chunk)
        telling.on_output("stdout", later)
        # Timers fire in order, so this line ends between the first tick and the second.
        asyncio.get_running_loop().call_later(0.21, telling.on_output, "stdout", "\n")
        await eventually(lambda: later in lines(events))

    assert [event["line"] for event in events if event["type"] == "execution_progress"] == shown


async def test_a_prompt_that_follows_a_line_is_shown():
    hub = Hub()
    with hub.watch() as inbox, publisher(hub) as telling:
        for chunk in ("1", "\n", "Name?"):
            telling.on_output("stdout", chunk)
        hub.subscribe(inbox, "live")

        *_, prompt = [json.loads(await inbox.next())["data"] for _ in range(3)]

    assert (prompt["type"], prompt["line"]) == ("execution_progress", "Name?")


async def test_a_full_inbox_drops_its_oldest_and_says_how_many():
    with Hub().watch() as inbox:
        for number in range(3 * BACKLOG):
            inbox.put(json.dumps({"data": {"type": "execution_line", "line": number}}))

        events = await drain(inbox)

    assert lines(events) == list(range(2 * BACKLOG + 1, 3 * BACKLOG))
    assert missed(events[:1]) == 2 * BACKLOG + 1


async def test_a_latecomer_to_a_busy_server_gets_every_runs_start_and_latest_lines():
    hub = Hub()
    for number in range(40):
        publisher(hub, f"exec_{number}").__enter__().on_output("stdout", "line\n" * 299 + "last\n")

    with hub.watch() as inbox:
        hub.subscribe(inbox, "live")
        events = await drain(inbox)

    for number in range(40):
        own = [event for event in events if event.get("executionId") == f"exec_{number}"]
        assert (own[0]["type"], own[-1]["line"]) == ("execution_start", "last")
        assert missed(own) + len(lines(own)) == 300


async def test_a_deleted_run_leaves_the_backlog_and_says_no_more():
    hub = Hub()
    with hub.watch() as inbox, hub.watch() as late:
        hub.subscribe(inbox, "live")
        with publisher(hub, "exec_1") as telling:
            telling.on_output("stdout", "before\n")
            hub.deliver({"type": "execution_deleted", "executionId": "exec_1", "agentId": AGENT.id})
            telling.on_output("stdout", "after\n")
            hub.subscribe(late, "live")

        assert [event["type"] for event in await drain(inbox)] == ["execution_deleted"]
        assert await drain(late) == []


async def test_lines_lost_between_replicas_are_counted():
    start, first, _, _, fourth, end = publish("1\n2\n3\n4\n")
    hub = Hub()

    with hub.watch() as inbox:
        hub.subscribe(inbox, "live")
        for event in (start, first, fourth, end):
            hub.deliver(event)
        events = await drain(inbox)

    assert (lines(events), missed(events)) == (["1", "4"], 2)
