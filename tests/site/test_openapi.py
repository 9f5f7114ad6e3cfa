"""The OpenAPI document has every JSON route, and its schemas are true."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
import schemathesis

from scripts.write_schemas import FOLDER, texts
from tests.support.features import only
from tests.support.openapi import CheckedCaller, call_core_routes, operations, start_and_list_routes

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"


async def test_it_is_valid_openapi(service):
    document = (await service.http.get("/openapi.json")).json()
    schemathesis.openapi.from_dict(document).validate()
    names = [operation["operationId"] for operation in operations(document).values()]
    assert len(set(names)) == len(names)


def test_the_schemas_folder_is_what_the_contract_makes():
    """`make schemas` writes it."""
    assert {file.name: file.read_text() for file in FOLDER.iterdir()} == texts()


@pytest.mark.parametrize("name", sorted(texts()))
def test_every_example_fits_its_schema(name):
    rules = {file: json.loads(text) for file, text in texts().items()}
    registry = jsonschema_rs.Registry([(f"json-schema:///{it}", rules[it]) for it in rules])
    validator = jsonschema_rs.validator_for(rules[name], registry=registry)
    assert not validator.is_valid([])
    for example in rules[name].get("examples", ()):
        validator.validate(example)


async def test_it_has_exactly_the_core_routes_and_each_answers_as_described(start_service):
    """Each optional feature has the same test for its own routes."""
    service, served = await start_and_list_routes(start_service, **only())
    call = await CheckedCaller.of(service)
    assert operations(call.document).keys() == served

    await call_core_routes(call)

    assert call.unvisited == set()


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
