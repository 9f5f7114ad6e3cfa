"""/mcp as the hosts of models really use it."""

import asyncio
import base64
import json
import subprocess

import pytest
from mcp import MCPError

from app.web import streams
from harness import npm
from harness.services import program
from tests.support.ledger import first_claim, states, unique_program
from tests.support.mcp import connected, execute
from tests.support.messages import names

MOST_BYTES = 24_000


@pytest.fixture(scope="module")
async def key(service):
    return (await service.agent())[1]


@pytest.mark.slow
async def test_npms_client_times_out_retries_with_progress_and_pays_once(
    service, runs, monkeypatch
):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.2)
    agent, key = await service.agent()
    given = json.dumps([f"{service.url}/mcp", key, unique_program(7), 2000])
    command = [npm.node(), npm.node_modules().parent / "mcp.mjs", given]

    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout)
    assert "timed out" in printed["error"]
    assert printed["notices"] > 0
    assert printed["result"]["success"]
    assert (runs.started, states(service, agent).count("paid")) == (1, 1)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_pythons_client_gets_progress_and_collects_what_it_cancelled(
    service, runs, monkeypatch, mode
):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.05)
    (agent, key), job, noticed = await service.agent(), unique_program(), asyncio.Event()

    async def on_progress(*_):
        noticed.set()

    runs.may_go.clear()
    async with connected(service, key, mode) as client:
        first = asyncio.create_task(client.call_tool("execute", job, progress_callback=on_progress))
        await noticed.wait()
        await first_claim(service, agent, lambda claim: claim.attended_by)
        first.cancel()
        await first_claim(service, agent, lambda claim: claim.attended_by is None)
        runs.may_go.set()
        result = await client.call_tool("execute", job)

    assert result.structured_content["success"]
    assert (runs.started, states(service, agent).count("paid")) == (1, 1)


async def test_values_may_come_as_strings_and_the_tier_is_standard_unless_given(service, key):
    job = {"code": 'cat a; echo "$1 $B"', "language": "bash", "timeoutSecs": "59"}
    job |= {"files": '[{"path": "a", "content": "x"}]', "args": '["y"]', "env": '{"B": "z"}'}

    results = [
        (await execute(service, job | more, headers=key)).structured_content
        for more in ({}, {"timeoutSecs": "61"}, {"timeoutSecs": "soon"}, {"files": "[{"})
    ]

    assert results[0]["output"] == "xy z\n"
    assert names(results[1]["message"], "60 standard")
    assert names(results[2]["message"], "timeoutSecs number")
    assert names(results[3]["message"], "files list")


@pytest.mark.slow
async def test_gemini_takes_the_tools_schema(service):
    from google.genai.types import FunctionDeclaration  # noqa: PLC0415

    async with connected(service) as client:
        [tool] = (await client.list_tools()).tools

    declared = FunctionDeclaration(name=tool.name, parameters=tool.input_schema).parameters
    assert declared.required == ["code", "language"]
    assert declared.properties["mode"].enum == ["script", "notebook"]


async def test_long_output_and_large_files_come_as_head_and_tail_with_links(service, key):
    code = (
        "print('a' + 'x' * 500_000 + 'z')\n"
        "open('out/b.bin', 'wb').write(bytes([255]) * 200_000); open('out/c.txt', 'w').write('c')"
    )
    async with connected(service, key) as client:
        result = await client.call_tool("execute", program(code))
        links = {each.name: each.uri for each in result.content if each.type == "resource_link"}
        [text], [blob] = [
            (await client.read_resource(links[name])).contents for name in ("stdout", "out/b.bin")
        ]
        with pytest.raises(MCPError, match="no such result"):
            await client.read_resource(links["stdout"].replace("/stdout", "/files/2"))

    facts = result.structured_content
    assert facts["output"].startswith("axx")
    assert facts["output"].endswith("xxz\n")
    assert [each["path"] for each in facts["files"]] == ["out/c.txt"]
    assert {each["name"]: each["uri"] for each in facts["links"]} == links
    assert text.text == f"a{'x' * 500_000}z\n"
    assert base64.b64decode(blob.blob) == b"\xff" * 200_000
    assert (await service.http.get(links["out/b.bin"])).content == b"\xff" * 200_000
    by_id_alone = f"/api/results/{facts['executionId']}/{'0' * 32}/stdout"
    assert (await service.http.get(by_id_alone)).status_code == 404


async def test_a_result_is_bounded_whatever_its_program_does(service, key):
    code = """
import sys
for stream in (sys.stdout, sys.stderr):
    stream.write("\\1🙂" * 50_000)
for number in range(250):
    open(f"out/{number}" + "\\1" * 200, "w").write("\\n" * 30)
"""
    result = await execute(service, program(code), headers=key)

    facts = result.structured_content
    assert len(json.dumps(facts, ensure_ascii=False, separators=",:").encode()) < MOST_BYTES
    assert len(result.content[0].text.encode()) < MOST_BYTES
    assert len((await service.http.get(facts["links"][-1]["uri"])).json()["files"]) == 100


async def test_a_host_that_cannot_sign_first_reads_how_to_get_a_key(service):
    terms, sentence = (await execute(service, program("1"))).content

    assert f"POST {service.settings.url}/api/agents" in sentence.text
    assert terms.text.startswith(f'{{"message":"{sentence.text}"')


async def test_any_origin_may_call_unless_the_operator_names_some(service, start_service):
    strict = await start_service(mcp_origins="https://A.example/, https://b.example")

    async def status(server, origin):
        headers = {"Origin": origin} if origin else {}
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        return (await server.http.post("/mcp", json=ping, headers=headers)).status_code

    assert await status(service, "https://c.example") == 200
    origins = (None, "https://a.example", "https://c.example", "null")
    assert [await status(strict, each) for each in origins] == [200, 200, 403, 403]
