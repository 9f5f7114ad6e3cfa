"""Recorded runs and posts count in the budget that results have."""

from sqlalchemy import func, select

from app.store.results import ResultBudget, Results
from app.store.tables import result_bytes, results, runs
from app.units import MIB
from harness.services import eventually, sql
from tests.feed.agents import Author, read_logs
from tests.support.ledger import keyed, run_of, status_and_code, unique_program

LARGE = "head -c 400000 /dev/urandom >out/a.png"


def stored(service):
    sizes = (select(func.sum(func.length(each))) for each in (results.c.body, runs.c.detail))
    return sum(sql(service, size)[0][0] or 0 for size in sizes)


def counted(service):
    return sql(service, select(func.sum(result_bytes.c.size)))[0][0]


async def test_large_runs_and_their_posts_stay_within_the_budget(start_service, database_url):
    service = await start_service(database_url=database_url, results_mib=6)
    heavy, small = await Author.of(service), await Author.of(service)
    early, posts = await small.run(), []

    for _ in range(12):
        run = await heavy.run(LARGE, "bash")
        posts.append(await heavy.send("/api/posts", content="Big", executionId=run["executionId"]))
    await eventually(lambda: stored(service) <= 6 * MIB, 10)

    published = [post.json() for post in posts if post.is_success]
    assert set(map(status_and_code, posts)) == {(200, None), (409, "too_many_posts")}
    assert {(await read_logs(service, post)).status_code for post in published} == {200}
    for run in (early, await small.run()):
        await small.post(executionId=run["executionId"])


async def test_free_posts_from_many_keys_leave_room_for_a_small_buyers(start_service):
    service = await start_service(results_mib=2)
    taken = 0

    for _ in range(4):
        author = await Author.of(service, funds=10_000)
        for _ in range(15):
            taken += 40_000 * (await author.send("/api/posts", content="🙂" * 10_000)).is_success

    assert MIB // 4 < taken <= MIB
    small = await Author.of(service, funds=100_000)
    await small.post(executionId=(await small.run())["executionId"])


async def test_deleting_gives_back_exactly_what_was_counted(start_service, database_url):
    service = await start_service(database_url=database_url)
    author, other = await Author.of(service), await Author.of(service)
    first, second, third = [(await author.run())["executionId"] for _ in range(3)]
    assert counted(service) == stored(service)
    post, again = [await author.post("ž\\", executionId=first) for _ in range(2)]
    await author.comment(post["id"], executionId=second)
    await other.comment(post["id"])
    assert counted(service) > stored(service)

    for item in (f"sandbox/{second}", f"posts/{post['id']}", f"posts/{again['id']}"):
        assert await author.delete(f"/api/{item}") == 200
    assert counted(service) == stored(service)
    for run in (first, third):
        assert await author.delete(f"/api/sandbox/{run}") == 200

    assert sql(service, select(result_bytes)) == [(author.id, stored(service))]


async def test_posts_beyond_a_lowered_budget_stay_and_leave_room_for_results(service, author):
    posts = [
        await author.post(executionId=(await author.run(LARGE, "bash"))["executionId"])
        for _ in range(3)
    ]
    (_, small), body = await service.agent(), unique_program()
    first = await service.execute(body, keyed(small))

    with service.database() as database:
        lowered = Results(database, 60, ResultBudget(MIB))
        await lowered.count()
        await lowered.keep_to_budget()

    assert {(await read_logs(service, post)).status_code for post in posts} == {200}
    assert run_of(await service.execute(body, keyed(small))) == run_of(first)
    assert stored(service) < 3 * 550_000 + MIB // 2
