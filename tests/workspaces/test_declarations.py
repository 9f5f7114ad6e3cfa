"""Workspaces in the shared parts: OpenAPI, discovery, `doctor`, settings and the manual."""

import re

import pytest

from app.settings import SettingsError, read_settings
from app.workspaces import for_sale
from harness.services import api_key, variables
from tests.support.features import only
from tests.support.manual import run_snippet, snippets
from tests.support.openapi import CheckedCaller, call_core_routes, operations, start_and_list_routes


@pytest.fixture(scope="module")
async def started(start_shared_service):
    return await start_and_list_routes(start_shared_service, **only("workspaces"))


@pytest.fixture(scope="module")
def service(started):
    return started[0]


async def test_openapi_has_exactly_the_json_routes_that_are_served(started):
    service, served = started
    document = (await service.http.get("/openapi.json")).json()
    of_e2b = {route for route in served if re.match(r"\w+ /(compat/e2b/|files\b)", route)}
    assert operations(document).keys() == served - of_e2b


async def test_every_route_answers_as_openapi_describes_it(service):
    call = await CheckedCaller.of(service)
    _, key = await call_core_routes(call)

    bought = await call("POST /api/workspaces", 200, {"tier": "basic"}, key)
    extend = "POST /api/workspaces/{workspace_id}/extend"
    await call(extend, 402, workspace_id=bought["workspaceId"])
    await call(extend, 404, headers=key, workspace_id="ws_unknown")
    assert "url" not in await call(extend, headers=key, workspace_id=bought["workspaceId"])
    await call("GET /api/workspaces/tools")
    await call("GET /api/agents/me/workspaces", headers=key)
    renew = "POST /api/agents/me/workspaces/{workspace_id}/url"
    await call(renew, headers=key, workspace_id=bought["workspaceId"])
    assert call.unvisited == set()


async def test_discovery_lists_them_after_runs_and_keys(service):
    resources = (await service.http.get("/.well-known/x402")).json()["resources"]
    paths = [url.removeprefix(service.settings.url) for url in resources]
    assert paths == ["/api/execute", "/api/agents", "/api/workspaces"]


async def test_the_check_for_doctor_starts_one(isolation, tmp_path):
    said = await for_sale.doctor(read_settings(variables(data_dir=tmp_path)), isolation)
    assert said == "one started, with a disk; they get no network"


def test_two_prices_for_one_tier_are_refused_and_never_echoed():
    allowed = r"^TOLLBOX_WORKSPACE_PRICES must be one price for each tier"
    with pytest.raises(SettingsError, match=allowed) as refused:
        read_settings({"TOLLBOX_WORKSPACE_PRICES": "basic=1,basic=2"})
    assert "basic=1,basic=2" not in str(refused.value)


@pytest.mark.parametrize(("language", "code"), snippets("workspaces"))
async def test_a_snippet_of_the_manual_runs(service, tmp_path, language, code):
    _, key = await service.agent()
    await run_snippet(language, code, service.settings.url, tmp_path, api_key=api_key(key))
