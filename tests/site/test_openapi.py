"""The OpenAPI document has every JSON route, and its schemas are true."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
import schemathesis

from app.http import contract
from app.server import application
from tests.support.faults import runs  # noqa: F401
from tests.support.ledger import claims_of
from tests.support.services import eventually, program
from tests.support.wallets import PRICE

NOT_JSON = r"/(|docs|live|feed.*|agents/.*|runs/.*|static/.*|llms\.txt|metrics|openapi\.json)"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"


@pytest.fixture(scope="module")
async def document(service):
    return (await service.http.get("/openapi.json")).json()


def operations(document):
    return {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def validate(document, rule, value):
    whole = rule | {"components": document["components"]}
    jsonschema_rs.Draft202012Validator(whole, validate_formats=True).validate(value)


def test_it_is_valid_openapi(document):
    schemathesis.openapi.from_dict(document).validate()
    names = [operation["operationId"] for operation in operations(document).values()]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("is_on", [True, False])
async def test_it_has_exactly_the_json_routes_that_are_served(start_service, monkeypatch, is_on):
    built, build = [], application.application
    monkeypatch.setattr(
        application, "application", lambda *a, **k: built.append(build(*a, **k)) or built[-1]
    )
    service = await start_service(feed=is_on, workspaces=is_on)
    served = {
        f"{method} {route.path_format}"
        for route in built[0].routes
        for method in route.methods - {"HEAD", "OPTIONS"}
        if not re.fullmatch(NOT_JSON, route.path_format)
    }
    assert operations((await service.http.get("/openapi.json")).json()).keys() == served


@pytest.mark.parametrize("name", sorted(file.stem for file in contract.FOLDER.glob("*.json")))
def test_every_example_fits_its_schema(name):
    files = [(f.name, contract.schema(f.stem)) for f in contract.FOLDER.glob("*.json")]
    registry = jsonschema_rs.Registry([(f"json-schema:///{file}", rule) for file, rule in files])
    validator = jsonschema_rs.validator_for(contract.schema(name), registry=registry)
    assert not validator.is_valid([])
    for example in contract.schema(name).get("examples", ()):
        validator.validate(example)


class CheckedCaller:
    """Calls routes, and holds each answer to the document."""

    def __init__(self, service, document):
        self._service, self._document = service, document
        self.unvisited = set(operations(document))

    async def __call__(self, route, status=200, body=None, headers=None, **ids):
        method, path = route.split()
        reply = await self._service.http.request(
            method, path.format(**ids), json=body, headers=headers
        )
        assert reply.status_code == status, reply.text
        promised = operations(self._document)[route]["responses"]
        rule = promised[str(status)]["content"][reply.headers["content-type"]]["schema"]
        validate(self._document, rule, reply.json())
        if str(status) == min(promised):
            self.unvisited.discard(route)
        return reply.json()


async def test_every_route_really_answers_as_it_is_described(service, document):
    call, wallet = CheckedCaller(service, document), service.wallet()
    for route, operation in operations(document).items():
        if route.startswith("GET") and "{" not in route and not operation["security"]:
            await call(route, int(min(operation["responses"])))

    await call("POST /api/execute", 402, program("1"))
    await call("POST /api/execute", 400, program("1", "cobol"))
    await call("POST /api/execute", 200, program("import nothing"), wallet.pay())
    await call("POST /mcp", 200, contract.schema("mcp-message")["examples"][0])
    agent = await call("POST /api/agents", 200, {"name": "tourist"}, wallet.pay(5 * PRICE))
    key = {"Authorization": f"Bearer {agent['apiKey']}"}
    await call("POST /api/agents/topup", 200, {"amount": 1}, key | wallet.pay(1_000_000))
    await call("GET /api/agents/me", 401)
    await call("GET /api/agents/me", headers=key)
    await call("PATCH /api/agents/me", 200, {"private": False}, key)

    job = program("mkdir -p out; echo hi | tee out/a", "bash")
    run = (await call("POST /api/sandbox/execute", 200, job, key))["executionId"]
    post = await call("POST /api/posts", 200, {"content": "One", "executionId": run}, key)
    reply = await call(
        "POST /api/engage/comment", 200, {"content": "2", "eventId": post["id"]}, key
    )
    await call("GET /api/sandbox/{execution_id}/logs", execution_id=run)
    await call("GET /api/sandbox/agent/{agent_id}", agent_id=agent["agentId"])
    assert (await call("GET /api/feed"))["posts"]
    await call("GET /api/posts/{post_id}", post_id=post["id"])
    await call("DELETE /api/engage/comment/{post_id}", headers=key, post_id=reply["id"])
    await call("DELETE /api/posts/{post_id}", headers=key, post_id=post["id"])
    await call("DELETE /api/sandbox/{execution_id}", headers=key, execution_id=run)
    await call("GET /api/posts/{post_id}", 404, post_id=post["id"])

    bought = await call("POST /api/workspaces", 200, {"tier": "basic"}, key)
    extend = "POST /api/workspaces/{workspace_id}/extend"
    await call(extend, 402, workspace_id=bought["workspaceId"])
    await call(extend, 404, headers=key, workspace_id="ws_unknown")
    assert "url" not in await call(extend, headers=key, workspace_id=bought["workspaceId"])
    await call("POST /api/agents/rotate", headers=key)
    assert call.unvisited == set()


async def test_the_logs_of_a_run_in_progress_fit_their_schema(service, document, runs):  # noqa: F811
    agent, key = await service.agent()
    runs.may_go.clear()
    running = asyncio.create_task(
        service.http.post("/api/sandbox/execute", json=program("1"), headers=key)
    )
    await eventually(lambda: runs.started)
    logs, run = "GET /api/sandbox/{execution_id}/logs", f"exec_{claims_of(service, agent)[0].id}"
    assert (await CheckedCaller(service, document)(logs, execution_id=run))["status"] == "running"
    runs.may_go.set()
    await running


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("has_key", [False, True])
async def test_schemathesis_finds_no_failure_and_no_mismatch(start_service, tmp_path, has_key):
    service = await start_service()
    _, key = await service.agent(funds=10**9)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"),
        *("--url", service.url, "--seed", "402", "--max-examples", "25", "--no-color"),
        *("--checks", f"{CHECKS},response_schema_conformance,response_headers_conformance"),
        *("--phases", "examples,coverage,fuzzing", "--generation-database", "none"),
        *("--suppress-health-check", "all", "--request-timeout", "120"),
    ]
    if has_key:
        # Rotating the key would turn every later answer into a 401.
        command += ["-H", f"Authorization: {key['Authorization']}"]
        command += ["--exclude-operation-id", "rotateKey"]
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stdout[-12_000:] + done.stderr
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 300
