"""JSON, events and MCP pass the same code."""

import asyncio
import base64
import json
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.executions import request
from app.executions.mcp import call
from app.payments.ledger.claims import Ledger
from app.sandbox.tiers import TIERS
from app.web import bodies, paywall
from harness.services import eventually, program
from harness.wallets import PRICE
from tests.support.faults import runs  # noqa: F401
from tests.support.ledger import balance, first_claim, unique_program
from tests.support.programs import read_program
from tollbox.contract.errors import InvalidError
from tollbox.contract.runs import Upload

ROUTES = ["json", "events", "mcp"]


def message(route, body):
    """The path, the headers and the body of one call."""
    if route != "mcp":
        return "/api/execute", {"Accept": "text/event-stream"} if route == "events" else {}, body
    params = {"name": "execute", "arguments": body}
    return "/mcp", {}, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def send(service, route, body, key):
    path, headers, content = message(route, body)
    return service.http.post(path, json=content, headers=headers | key)


async def test_a_full_queue_is_refused_before_the_ledger_is_read(
    start_service,
    runs,  # noqa: F811
    monkeypatch,
):
    service = await start_service(slots=1, queue=1, queue_seconds=120)
    _, key = await service.agent()
    runs.may_go.clear()
    ahead = asyncio.gather(*(service.execute(unique_program(), key) for _ in range(2)))

    async def is_full():
        return (await service.http.get("/health.json")).json()["capacity"]["queued"]

    await eventually(is_full)
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "decide", None)
        for route in ROUTES:
            assert "queue" in (await send(service, route, unique_program(), key)).text
    runs.may_go.set()
    await ahead


@pytest.mark.parametrize("route", ROUTES)
async def test_a_client_that_leaves_at_the_last_moment_is_still_owed(service, monkeypatch, route):
    (agent_id, key), body, real = (
        await service.agent(funds=PRICE),
        unique_program(),
        paywall.answer_body,
    )
    path, headers, content = message(route, body)
    fields = headers | key | {"Host": "localhost", "Content-Length": len(json.dumps(content))}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())

    def leaves(*sale):
        client.shutdown(socket.SHUT_WR)
        return real(*sale)

    monkeypatch.setattr(call if route == "mcp" else paywall, "answer_body", leaves)
    with socket.create_connection(("127.0.0.1", service.settings.port)) as client:
        client.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n{json.dumps(content)}".encode())
        await first_claim(service, agent_id, lambda c: c.delivered_at or not c.attended_by)
        if route == "json":
            assert b"executionId" not in await asyncio.to_thread(client.makefile("rb").read)

    monkeypatch.undo()
    assert (await service.execute(body, key)).json()["success"]
    assert await balance(service, key) == 0


@pytest.mark.parametrize("route", ROUTES)
async def test_large_files_are_read_off_the_loop_and_decoded_only_for_a_buyer(
    service, monkeypatch, route
):
    seen = []

    def note_calls(module, name):
        real = getattr(module, name)

        def noting(*arguments):
            seen.append((name, threading.current_thread() is threading.main_thread()))
            return real(*arguments)

        monkeypatch.setattr(module, name, noting)

    note_calls(bodies, "parse_object")
    note_calls(request, "_decoded_size")
    note_calls(request, "_decode")
    content = base64.encodebytes(bytes(300_000)).decode()
    body = program(
        "wc -c <a", "bash", files=[{"path": "a", "content": content, "encoding": "base64"}]
    )

    assert "payment_required" in (await send(service, route, body, {})).text
    assert seen == [("parse_object", False), ("_decoded_size", False)]
    assert "300000" in (await send(service, route, body, (await service.agent())[1])).text
    assert seen[2:] == [*seen[:2], ("_decode", False)]


@given(st.text("QUJD+/= \n-é", max_size=12))
def test_base64_is_judged_without_decoding_as_decoding_would(content):
    fields = program("1", files=[{"path": "a", "content": content, "encoding": "base64"}])
    try:
        expected = base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        with pytest.raises(InvalidError, match="base64"):
            read_program(fields, TIERS["basic"])
    else:
        assert read_program(fields, TIERS["basic"]).files == {"a": expected}
        assert request._decoded_size(0, Upload(**fields["files"][0])) == len(expected)
