"""The feed's released names. Delete this file if you delete `app/feed`."""

import pytest

from tests.released.by_hand import front, wired_by_hand
from tests.released.manifest import differences, entries, old

FEED = entries("feed")


@pytest.mark.parametrize("module", FEED)
def test_every_name_is_there_and_takes_the_same_arguments(module):
    assert differences(module, FEED[module]) == {}


async def with_feed(it, _stack, routes):
    database, hub = it.rail.ledger.database, old("executions.events:Hub")()
    runs = old("executions.records:Runs")(database, 60)
    posts = old("feed.posts:Posts")(database, hub, runs)
    routes += old("api.runs:routes")(it.till, it.engine, runs, hub, it.settings.prices)
    routes += old("api.posts:routes")(it.till, posts)
    return old("api.edge:application")(routes + front(it, (posts, runs)))


async def test_a_feed_wired_by_hand_shows_a_posted_run(chain, isolation, tmp_path):
    async with wired_by_hand(chain, isolation, tmp_path, with_feed) as service:
        http, (_, key) = service.http, await service.agent()
        body = {"code": "echo $((6 * 7111))", "language": "bash"}
        run = (await http.post("/api/sandbox/execute", json=body, headers=key)).json()
        post = {"content": "Look.", "executionId": run["executionId"]}
        await http.post("/api/posts", json=post, headers=key)

        assert "42666" in (await http.get("/feed")).text
        assert (await http.get("/static/live.js")).status_code == 200
