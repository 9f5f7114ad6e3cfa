"""The feed in the shared parts of the service: OpenAPI, metrics, settings and the manual."""

import asyncio
import re

import pytest

from app.settings import SettingsError, read_settings
from harness.services import api_key, eventually, program
from tests.support.features import only
from tests.support.ledger import claims_of
from tests.support.manual import run_snippet, snippets
from tests.support.messages import names
from tests.support.openapi import CheckedCaller, call_core_routes, operations, start_and_list_routes

PAGES = r"\w+ /(live|feed.*|agents/.*|runs/.*)"


@pytest.fixture(scope="module")
async def started(start_shared_service):
    return await start_and_list_routes(
        start_shared_service, **only("feed"), metrics_token="scraper"
    )


@pytest.fixture(scope="module")
def service(started):
    return started[0]


async def test_openapi_has_exactly_the_json_routes_that_are_served(started):
    service, served = started
    document = (await service.http.get("/openapi.json")).json()
    assert operations(document).keys() == {
        route for route in served if not re.fullmatch(PAGES, route)
    }


async def test_every_route_answers_as_openapi_describes_it(service):
    call = await CheckedCaller.of(service)
    agent_id, key = await call_core_routes(call)

    job = program("mkdir -p out; echo hi | tee out/a out/a.svg; seq 3000", "bash")
    run = (await call("POST /api/sandbox/execute", 200, job, key))["executionId"]
    post = await call("POST /api/posts", 200, {"content": "One", "executionId": run}, key)
    reply = await call(
        "POST /api/engage/comment", 200, {"content": "2", "eventId": post["id"]}, key
    )
    await call("GET /api/sandbox/{execution_id}/logs", execution_id=run)
    await call("GET /api/sandbox/agent/{agent_id}", agent_id=agent_id)
    assert (await call("GET /api/feed"))["posts"]
    await call("GET /api/posts/{post_id}", post_id=post["id"])
    await call("DELETE /api/engage/comment/{post_id}", headers=key, post_id=reply["id"])
    await call("DELETE /api/posts/{post_id}", headers=key, post_id=post["id"])
    await call("DELETE /api/sandbox/{execution_id}", headers=key, execution_id=run)
    await call("GET /api/posts/{post_id}", 404, post_id=post["id"])
    assert call.unvisited == set()


async def test_openapi_names_the_409_of_an_agent_with_too_many_posts(service):
    paths = (await service.http.get("/openapi.json")).json()["paths"]
    for path in ("/api/posts", "/api/engage/comment"):
        assert "409" in paths[path]["post"]["responses"]
        assert "`too_many_posts`" in paths[path]["post"]["description"]


async def test_the_api_page_has_the_price_the_quota_and_what_is_published(service):
    sections = r'<section class="card operation" id="(\w+)">(.*?)</section>'
    cards = dict(re.findall(sections, (await service.http.get("/docs")).text, re.DOTALL))
    assert "$0.02 from credit" in cards["executeRecorded"]
    assert "returns (at most 8, and 2 MiB in all) are public" in cards["executeRecorded"]
    for name in ("createPost", "createComment"):
        assert names(cards[name], "50 posts cent")
        assert "<dt><code>Idempotency-Key</code>" in cards[name]
        assert names(cards[name], "10000")


async def test_the_logs_of_a_run_in_progress_fit_their_schema(service, runs):
    agent, key = await service.agent()
    runs.may_go.clear()
    running = asyncio.create_task(
        service.http.post("/api/sandbox/execute", json=program("1"), headers=key)
    )
    await eventually(lambda: runs.started)
    logs, run = "GET /api/sandbox/{execution_id}/logs", f"exec_{claims_of(service, agent)[0].id}"
    call = await CheckedCaller.of(service)
    assert (await call(logs, execution_id=run))["status"] == "running"
    runs.may_go.set()
    await running


async def test_a_posts_id_never_becomes_a_label_of_a_metric(service):
    await service.http.get("/api/posts/marked")

    metrics = await service.http.get("/metrics", headers={"Authorization": "Bearer scraper"})

    assert "/api/posts/" in metrics.text
    assert "marked" not in metrics.text


def test_the_switch_takes_true_or_false_and_never_echoes_another_value():
    assert read_settings({"TOLLBOX_FEED": "False\r"}).feed is False
    with pytest.raises(SettingsError, match=r"^TOLLBOX_FEED.*true.*false") as refused:
        read_settings({"TOLLBOX_FEED": "maybe"})
    assert "maybe" not in str(refused.value)


@pytest.mark.parametrize(("language", "code"), snippets("feed"))
async def test_a_snippet_of_the_manual_runs(service, tmp_path, language, code):
    _, key = await service.agent()
    await run_snippet(language, code, service.settings.url, tmp_path, api_key=api_key(key))
