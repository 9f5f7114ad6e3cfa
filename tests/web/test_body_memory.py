"""Large bodies stay within the memory that is set aside for the server."""

import asyncio
import base64
import json
import re
from pathlib import Path

import pytest

from app.units import MIB
from app.web import body_memory
from app.web.body_memory import BodyMemory, Share
from harness.services import Service, as_process, on_chain, program
from tollbox.contract.errors import UnavailableError


def upload():
    content = base64.b64encode(bytes(16 * MIB)).decode()
    return program(
        "wc -c <a", "bash", files=[{"path": "a", "content": content, "encoding": "base64"}]
    )


def by_mcp(arguments):
    params = {"name": "execute", "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@pytest.mark.slow
async def test_many_uploads_at_once_fit_in_what_is_set_aside(chain, tmp_path):
    service = Service(chain, on_chain(chain, tmp_path / "data", pool_mib=0, slots=2))

    async def send(count, path, fields, key, expected):
        body = json.dumps(fields, ensure_ascii=False).encode()

        async def pieces():
            for at in range(0, len(body), MIB // 4):
                yield body[at : at + MIB // 4]

        calls = (service.http.post(path, content=pieces(), headers=key) for _ in range(count))
        replies = await asyncio.gather(*calls)
        assert {expected in reply.text for reply in replies if reply.status_code != 503} == {True}

    with as_process(["serve"], service.given, tmp_path / "log") as server:
        async with service.http:
            (_, key), (_, spent) = await service.agent(), await service.agent(funds=0)
            await send(60, "/api/execute", upload(), key, str(16 * MIB))
            await send(12, "/mcp", by_mcp(upload()), spent, "insufficient_credit")
            await send(4, "/api/execute", program("a" * 31 * MIB + "🙂"), {}, "too_large")
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]

    assert int(peak) * 1024 < 512 * MIB


async def test_bodies_that_fill_the_room_before_they_end_still_finish_in_turn(monkeypatch):
    monkeypatch.setattr(body_memory, "ROOM_BYTES", 100)
    memory, whole = BodyMemory(), set()

    async def arrive():
        share = Share()
        for size in range(1, 40):
            await memory.grow(share, bytearray(size), 1)
            await asyncio.sleep(0)
        whole.add(share)
        await asyncio.sleep(0)
        together = len(whole)
        whole.remove(share)
        memory.give_back(share)
        return together

    assert await asyncio.gather(*(arrive() for _ in range(5))) == [1] * 5


async def test_a_body_that_finds_no_room_in_time_is_refused(monkeypatch):
    monkeypatch.setattr(body_memory, "ROOM_BYTES", 100)
    monkeypatch.setattr(body_memory, "WAIT_SECONDS", 0.01)
    memory = BodyMemory()
    await memory.grow(Share(), bytearray(200), 200)

    with pytest.raises(UnavailableError):
        await memory.grow(Share(), bytearray(1), 1)


async def test_only_a_tools_arguments_may_make_a_message_large(service):
    message = {"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"_meta": {"a": "a" * MIB}}}

    assert (await service.http.post("/mcp", json=message)).status_code == 413
