import pytest

from app.feed.endings import ENDING
from app.feed.records import MOST_KEPT
from harness.services import program
from tests.feed.agents import Author, all_pages, read_logs, watching
from tests.support.ledger import as_stored
from tests.support.messages import names
from tests.support.results import EVERY_STATUS, check_result


async def history(service, author, key=None, **query):
    pages = await all_pages(service, f"/api/sandbox/agent/{author.id}", "executions", key, **query)
    return [[run["executionId"] for run in page] for page in pages]


async def test_anyone_can_read_a_public_run_and_page_through_a_history(start_service, database_url):
    service = await start_service(database_url=database_url)
    author, code = await Author.of(service), r"printf 'ž\0\n'; exit 3"

    runs = [await author.run(code, "sh") for _ in range(5)]

    logs = (await read_logs(service, runs[0])).json()
    expected = {"code": code, "output": "ž\0\n", "exitCode": 3, "success": False, "private": False}
    assert logs.items() >= (expected | {"agentId": author.id, "language": "bash"}).items()
    ids = [run["executionId"] for run in reversed(runs)]
    assert await history(service, author, limit=2) == [ids[:2], ids[2:4], ids[4:]]
    assert await history(service, author, limit=5) == [ids]
    for path in ("exec_0/logs", "%00/logs", "agent/agent_0", "agent/%00"):
        assert (await service.http.get(f"/api/sandbox/{path}")).status_code == 404


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=101", "limit=x", "limit=²", "cursor=1", "cursor=nan-a"]
)
async def test_a_bad_page_is_refused_by_name(service, author, query):
    reply = await service.http.get(f"/api/sandbox/agent/{author.id}?{query}")

    assert reply.status_code == 400
    assert reply.json()["message"].startswith(query.partition("=")[0])


@pytest.mark.parametrize(("by_default", "asked"), [(False, {"private": True}), (True, {})])
async def test_only_its_owner_can_read_a_private_run(service, author, by_default, asked):
    owner = await Author.of(service, private=by_default)

    run = await owner.run(**asked)

    assert run["private"] is True
    assert (await read_logs(service, run, owner.key)).json()["output"] == "1\n"
    assert await history(service, owner, owner.key) == [[run["executionId"]]]
    unknown = await read_logs(service, {"executionId": "exec_0"})
    for key in (None, author.key):
        hidden = await read_logs(service, run, key)
        assert (hidden.status_code, hidden.content) == (404, unknown.content)
        assert await history(service, owner, key) == [[]]
    assert (await owner.run(private=False))["private"] is False


async def test_a_run_needs_the_agents_own_key(service, author):
    other, body = (
        await Author.of(service),
        {"language": "python", "code": "1", "agentId": author.id},
    )
    keys = [None, {"Authorization": "Bearer tb_unknown"}, service.wallet().pay(), other.key]

    replies = [await service.http.post("/api/sandbox/execute", json=body, headers=k) for k in keys]

    assert [reply.status_code for reply in replies] == [401, 401, 401, 403]
    assert await history(service, author) == [[]]


async def test_more_than_a_minute_costs_the_premium_price(start_service):
    author = await Author.of(await start_service(prices="premium=0.05"), funds=100_000)
    code = "import shutil; print(shutil.disk_usage('.').total >> 20)"

    usual, longer = await author.run(code), await author.run(code, timeoutSecs=300)

    assert (usual["output"], usual["balance"]) == ("256\n", 0.08)
    assert (longer["output"], longer["balance"]) == ("512\n", 0.03)
    too_long = await author.send("/api/sandbox/execute", **program(code, timeoutSecs=301))
    assert names(too_long.json()["message"], "timeoutSecs 300")
    too_dear = await author.send("/api/sandbox/execute", **program(code, timeoutSecs=61))
    assert (too_dear.status_code, too_dear.json()["code"]) == (402, "insufficient_credit")


async def test_a_retry_with_its_idempotency_key_is_recorded_once(service, author):
    author.key = author.key | {"Idempotency-Key": "once"}

    first, second = await author.run(), await author.run()

    assert as_stored(first) == as_stored(second)
    assert await history(service, author) == [[first["executionId"]]]


async def test_the_paid_call_leaves_no_trace_that_anyone_can_read(service, author):
    async with watching(service, "feed", "live", f"agent:{author.id}", auth=author.auth) as watcher:
        for paying in (author.key, service.wallet().pay()):
            run = (await service.execute(program("print('secret')"), paying)).json()

            assert run["output"] == "secret\n"
            assert (await read_logs(service, run, author.key)).status_code == 404
            posted = await author.send("/api/posts", content="x", executionId=run["executionId"])
            assert posted.status_code == 404
        assert await watcher.so_far() == []
    assert await history(service, author, author.key) == [[]]
    assert (await service.http.get("/api/feed")).json()["posts"] == []


async def test_without_the_feed_keys_and_the_paid_call_still_work(start_service):
    service = await start_service(feed="false")
    author = await Author.of(service)

    for paying in (author.key, service.wallet().pay()):
        assert (await service.execute(program("print(1)"), paying)).json()["output"] == "1\n"
    for path in ("/api/sandbox/execute", "/api/posts", "/api/engage/comment"):
        assert (await author.send(path, content="x", **program("1"))).json()["code"] == "not_found"
    assert (await service.http.get("/api/feed")).status_code == 404
    assert (await service.http.get("/health.json")).status_code == 200


async def test_a_record_keeps_the_beginning_of_a_flood_and_says_so(service, author):
    run = await author.run("print('start' + chr(0) * 1_000_000)")

    logs = await read_logs(service, run)

    assert len(run["output"]) == 1_000_006
    assert (logs.json()["output"][:6], logs.json()["truncated"]) == ("start\0", True)
    assert len(logs.content) < 2 * (MOST_KEPT + 6 * ENDING) + 1000
    ending = logs.json()["endings"]["output"]
    assert len(logs.json()["output"] + ending["text"]) + ending["omittedCharacters"] == 1_000_006


@pytest.mark.parametrize(("status", "fields"), EVERY_STATUS)
async def test_every_kind_of_result_is_a_200_that_fits_the_schema(author, status, fields):
    check_result(await author.send("/api/sandbox/execute", **fields), status)


@pytest.mark.slow
async def test_a_recorded_run_may_outlast_thirty_seconds(author):
    code = 'import time; time.sleep(35); print("ok")'
    assert (await author.run(code, tier="standard", timeoutSecs=60))["output"] == "ok\n"


@pytest.mark.parametrize(
    "wish",
    [
        {"visibility": "private"},
        {"is_private": True},
        {"public": False},
        {"Hidden": "yes"},
        {"noPublish": True},
        {"do_not_share": True},
        {"invisible": 1},
        {"options": {"private": True}},
        {"feed": False},
        {"privte": True},
        {"visibility": "me"},
        {"scope": "unlisted"},
    ],
)
async def test_another_way_to_ask_for_privacy_is_refused_and_publishes_nothing(service, wish):
    author = await Author.of(service)

    reply = await author.send("/api/sandbox/execute", code="1", language="python", **wish)

    assert reply.status_code == 400
    assert 'write "private": true' in reply.json()["message"]
    assert await history(service, author, author.key) == [[]]


async def test_such_a_field_is_only_named_when_it_asks_for_what_happens_anyway(author):
    assert (await author.run(visibility="public"))["ignoredFields"] == ["visibility"]
    unrelated = {"shared_memory": 0, "hide_warnings": True, "privileged": False, "in_feed": True}
    assert (await author.run(**unrelated))["ignoredFields"] == [*unrelated]
    assert (await author.run(private=True, public=False))["ignoredFields"] == ["public"]
