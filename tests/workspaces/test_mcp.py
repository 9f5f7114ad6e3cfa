"""/mcp, with the official client."""

import json

import pytest
from mcp import Client, MCPError


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    [block] = result.content
    return result.is_error, json.loads(block.text)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_writes_runs_and_reads_a_file(either, mode):
    code, path = "#!/bin/sh\necho žluť >made.txt; echo done", f"/sandbox/{mode}/make.sh"

    async with Client(f"{either.url}/mcp", mode=mode) as client:
        tools = (await client.list_tools()).tools
        written = await use(client, "write-file", path=path, content=code, mode=0o755)
        ran = await use(client, "execute", command="./make.sh", cwd=mode, timeoutSecs=60)
        read = await use(client, "read-file", path=f"{mode}/made.txt")
        _, listed = await use(client, "list-files", path=mode)
        _, root = await use(client, "list-files")

    assert {tool.name: set(tool.input_schema["properties"]) for tool in tools} == {
        "execute": {"command", "language", "cwd", "timeoutSecs"},
        "write-file": {"path", "content", "mode"},
        "read-file": {"path"},
        "list-files": {"path"},
    }
    assert written == (False, {"success": True, "path": path})
    four = {"stdout": "done\n", "stderr": "", "exitCode": 0, "language": "shell"}
    assert ran == (False, four | {"status": "ok"})
    assert read == (False, {"content": "žluť\n", "path": f"/sandbox/{mode}/made.txt"})
    assert listed["files"][1] == {"name": "make.sh", "type": "file", "size": 42, "path": path}
    assert {"name": mode, "type": "directory", "path": f"/sandbox/{mode}"} in root["files"]


async def test_a_failing_program_is_an_error_with_its_output(local):
    async with Client(f"{local.url}/mcp") as client:
        failed, facts = await use(client, "execute", command="print(1); 1 / 0", language="py")

    assert (failed, facts["exitCode"], facts["stdout"]) == (True, 1, "1\n")
    assert "ZeroDivisionError" in facts["stderr"]


@pytest.mark.parametrize(
    ("tool", "arguments", "code"),
    [
        ("execute", {}, "invalid_request"),
        ("write-file", {"path": "/tmp/a", "content": ""}, "outside_workspace"),
        ("write-file", {"path": "a", "content": "", "mode": 755}, "invalid_request"),
        ("write-file", {"path": "a"}, "invalid_request"),
        ("read-file", {"path": "/etc/passwd"}, "outside_workspace"),
        ("read-file", {"path": "/sandbox/missing"}, "not_found"),
        ("read-file", {"path": "binary"}, "not_text"),
        ("read-file", {"path": "large"}, "too_large"),
        ("read-file", {"path": "."}, "is_a_folder"),
        ("list-files", {"path": "binary"}, "not_a_folder"),
    ],
)
async def test_a_mistake_is_told_to_the_model(local, tool, arguments, code):
    await local.run(r"printf '\xff' >binary; truncate -s 9M large")

    async with Client(f"{local.url}/mcp") as client:
        failed, facts = await use(client, tool, **arguments)

    assert (failed, facts["code"], facts.get("path")) == (True, code, arguments.get("path"))
    assert facts["error"]


async def test_an_unknown_tool_is_an_error_of_the_protocol(local):
    async with Client(f"{local.url}/mcp") as client:
        with pytest.raises(MCPError, match="The tools are: execute, write-file"):
            await client.call_tool("format-disk", {})


async def test_it_is_stateless_and_takes_only_post(local):
    call = {"name": "execute", "arguments": {"command": "echo hi"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}

    reply = await local.ask("POST", "/mcp", json=message)

    assert json.loads(reply.json()["result"]["content"][0]["text"])["stdout"] == "hi\n"
    assert "mcp-session-id" not in reply.headers
    assert (await local.get("/mcp")).status_code == 405
    assert (await local.ask("POST", "/mcp", content=b"{")).json()["error"]["code"] == -32700


async def test_numbers_may_come_as_strings_and_long_output_is_cut(local):
    async with Client(f"{local.url}/mcp") as client:
        await use(client, "write-file", path="long", content="#!/bin/sh\nseq 99999", mode="493")
        _, ran = await use(client, "execute", command="./long", timeoutSecs="5")

    assert ran["stdout"].startswith("1\n2\n")
    assert ran["stdout"].endswith("\n99999\n")
    assert len(json.dumps(ran)) < 13_000


@pytest.mark.slow
async def test_gemini_takes_every_tools_schema(local):
    from google.genai.types import FunctionDeclaration  # noqa: PLC0415

    async with Client(f"{local.url}/mcp") as client:
        for tool in (await client.list_tools()).tools:
            declared = FunctionDeclaration(name=tool.name, parameters=tool.input_schema)
            assert set(declared.parameters.properties) == set(tool.input_schema["properties"])
