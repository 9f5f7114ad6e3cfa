"""/mcp, with the official client."""

import asyncio
import base64
import functools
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

    assert {tool.name: set(tool.input_schema["properties"]) for tool in tools}.items() >= {
        "execute": {"command", "language", "cwd", "timeoutSecs"}
        | {"stdin", "env", "session", "background"},
        "write-file": {"path", "content", "mode"},
        "read-file": {"path", "startLine", "lineCount"},
        "list-files": {"path", "offset"},
    }.items()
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
        ("write-file", {"path": "a", "content": "", "append": True}, "invalid_request"),
        ("write-file", {"path": "a", "content": "", "encoding": "base64"}, "invalid_request"),
        ("read-file", {"path": "/etc/passwd"}, "outside_workspace"),
        ("read-file", {"path": "/sandbox/missing"}, "not_found"),
        ("read-file", {"path": "binary"}, "not_text"),
        ("read-file", {"path": "large"}, "too_large"),
        ("read-file", {"path": "."}, "is_a_folder"),
        ("read-file", {"path": "large", "startLine": 1}, "too_large"),
        ("list-files", {"path": "binary"}, "not_a_folder"),
        ("edit-file", {"path": "binary", "oldText": "a", "newText": ""}, "not_text"),
        ("edit-file", {"path": "binary", "oldText": "", "newText": ""}, "invalid_request"),
        ("search-files", {"pattern": "("}, "invalid_request"),
        ("search-files", {"pattern": "a", "path": "/etc"}, "outside_workspace"),
        ("read-job", {"jobId": "job_0"}, "not_found"),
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
        with pytest.raises(MCPError, match="execute, write-file"):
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
            assert set(declared.parameters.properties or ()) == set(tool.input_schema["properties"])


@pytest.mark.parametrize(
    ("asked", "content", "last", "has_more"),
    [
        ({"lineCount": 2}, "1\n2\n", 2, True),
        ({"startLine": 30_000, "lineCount": 1}, "30000\n", 30_000, True),
        ({"startLine": 39_999, "lineCount": 2}, "39999\n40000\n", 40_000, True),
        ({"startLine": 40_000}, "40000\nend", 40_001, False),
        ({"startLine": 50_000}, "", 49_999, False),
    ],
)
async def test_some_lines_of_a_file_are_read(local, asked, content, last, has_more):
    await local.run("seq 40000 >lines; printf end >>lines")

    async with Client(f"{local.url}/mcp") as client:
        _, read = await use(client, "read-file", path="lines", **asked)

    assert (read["content"], read["endLine"], read["hasMore"]) == (content, last, has_more)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_an_edit_needs_one_match_and_keeps_line_ends_and_the_mode(local, newline):
    await local.put("edited", "\ufeffa\nb\nb\n".replace("\n", newline))
    await local.run("chmod 751 edited")

    async with Client(f"{local.url}/mcp") as client:
        edit = functools.partial(use, client, "edit-file", path="edited")
        refusals = [(await edit(oldText=old, newText=""))[1]["code"] for old in "bz"]
        await edit(oldText="a\nb", newText="c\n\\1\nb")
        _, everywhere = await edit(oldText="b", newText="d", replaceAll=True)

    assert (refusals, everywhere["replacements"]) == (["many_matches", "no_match"], 2)
    whole = "\ufeffc\n\\1\nd\nd\n".replace("\n", newline)
    assert await local.run("stat -c %a edited; cat edited") == f"751\n{whole}"


async def test_edits_sent_at_once_all_arrive_whatever_each_line_ends_with(local):
    await local.put("mixed", "a\r\nb\r\nc\nd\n}}}")

    async with Client(f"{local.url}/mcp") as client:
        edit = functools.partial(use, client, "edit-file", path="mixed")
        await asyncio.gather(*(edit(oldText=f"{it}\n", newText=f"{it}!\n") for it in "abcd"))
        _, overlapping = await edit(oldText="}}", newText="")

    assert await local.run("cat mixed") == "a!\r\nb!\r\nc!\nd!\n}}}"
    assert overlapping["code"] == "many_matches"


async def test_a_search_takes_its_pattern_as_text_and_is_bounded(local):
    for path in ("src/a:1.py", "src/in/b.txt", "src/node_modules/c.py"):
        await local.put(path, "first\r\n-$(Rm) it\r\n")
    await local.run("seq 500 >src/numbers")

    async with Client(f"{local.url}/mcp") as client:
        search = functools.partial(use, client, "search-files", path="src")
        _, found = await search(pattern="-$(rm)", literal=True, ignoreCase=True, glob="*.py")
        _, many = await search(pattern=r"^\d+$", glob=None)
        _, line_ends = await search(pattern="it$", glob="in/*.txt")
        nothing = await search(pattern="first", glob="*.none")

    match = {"path": "/sandbox/src/a:1.py", "line": 2, "text": "-$(Rm) it"}
    assert found == {"matches": [match], "hasMore": False}
    assert (len(many["matches"]), many["hasMore"]) == (100, True)
    assert [each["path"] for each in line_ends["matches"]] == ["/sandbox/src/in/b.txt"]
    assert nothing == (False, {"matches": [], "hasMore": False})


async def test_a_search_names_what_it_could_not_read(local):
    await local.run("mkdir part; cd part; echo word | tee shut >$'two\\nlines'; chmod 0 shut")

    async with Client(f"{local.url}/mcp") as client:
        _, found = await use(client, "search-files", pattern="word", path="part")

    assert [each["path"] for each in found["matches"]] == ["/sandbox/part/two\nlines"]
    assert found["notSearched"] == ["/sandbox/part/shut"]


async def test_a_model_is_told_when_not_all_of_a_cells_files_are_named(local):
    code = "!mkdir -p out; cd out; seq 150 | xargs touch"

    async with Client(f"{local.url}/mcp") as client:
        _, ran = await use(client, "execute", command=code, session="many")
        await use(client, "reset-session", session="many")

    assert ran["omittedFiles"][-1]["path"] == "..."


async def test_jobs_and_sessions_have_their_tools(local):
    async with Client(f"{local.url}/mcp") as client:
        _, job = await use(client, "execute", command="head -n 1; seq 99999", background="true")
        await use(client, "write-job", jobId=job["jobId"], stdin="first\n")
        _, read = await use(client, "read-job", jobId=job["jobId"], waitSecs=60)
        _, other = await use(client, "execute", command="sleep 60", background=True)
        killed = await use(client, "kill-job", jobId=other["jobId"])
        _, jobs = await use(client, "list-jobs")
        await use(client, "execute", command="1", language="js", session="short")
        _, before = await use(client, "list-sessions")
        await use(client, "reset-session", session="short")
        _, after = await use(client, "list-sessions")

    assert read["output"].startswith("first\n1\n")
    assert len(json.dumps(read)) < 13_000
    assert (killed[0], [each["status"] for each in jobs["jobs"]]) == (False, ["ok", "killed"])
    assert ([each["name"] for each in before["sessions"]], after) == (["short"], {"sessions": []})


MAKE_WORKBOOK = """
import openpyxl
book = openpyxl.Workbook()
for row in [("Ads ", "Sales"), (1, "$5"), (2, "$8"), (2, "$8"), (None, "n/a"), (4, "$14")]:
    book.active.append(row)
book.save("sales.xlsx")
"""
ANALYSIS = (
    "import pandas as pd\nraw = pd.read_excel('sales.xlsx')\nraw.shape",
    "df = raw.rename(columns=str.strip).dropna().drop_duplicates()\n"
    "df['Sales'] = df['Sales'].str.lstrip('$').astype(float)\nlen(df)",
    "from sklearn.linear_model import LinearRegression\n"
    "model = LinearRegression().fit(df[['Ads']], df['Sales'])\nround(float(model.coef_[0]), 6)",
    "df.assign(fit=model.predict(df[['Ads']])).plot(x='Ads');",
)


@pytest.mark.slow
async def test_a_workbook_is_loaded_cleaned_modelled_and_charted_in_four_cells(each_workspace):
    await each_workspace.run(MAKE_WORKBOOK, language="py")

    async with Client(f"{each_workspace.url}/mcp") as client:
        results = [
            await client.call_tool("execute", {"command": cell, "session": "analysis"})
            for cell in ANALYSIS
        ]
        again = await client.call_tool("read-file", {"path": "out/figure-1.png"})

    answers = [json.loads(result.content[0].text) for result in results]
    assert [each["stdout"] for each in answers] == ["(5, 2)\n", "3\n", "3.0\n", ""]
    _, chart = results[-1].content
    assert (answers[-1]["images"], chart.mime_type) == (["out/figure-1.png"], "image/png")
    assert base64.b64decode(chart.data).startswith(b"\x89PNG")
    assert again.content[1] == chart
