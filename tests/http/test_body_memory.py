"""Large bodies stay within the memory that is set aside for the server."""

import asyncio
import base64
import json
import re
from pathlib import Path

import pytest

from app.errors import UnavailableError
from app.http import body_memory
from app.http.body_memory import BodyMemory, Share
from app.units import MIB
from tests.support.services import Service, as_process, on_chain, program


def upload():
    content = base64.b64encode(bytes(16 * MIB)).decode()
    return program(
        "wc -c <a", "bash", files=[{"path": "a", "content": content, "encoding": "base64"}]
    )


def upload_by_mcp():
    params = {"name": "execute", "arguments": upload()}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def with_an_emoji():
    return program("echo 16777216", "bash", note="a" * 31 * MIB + "🙂")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "make", "count"),
    [("/api/execute", upload, 60), ("/mcp", upload_by_mcp, 16), ("/api/execute", with_an_emoji, 4)],
)
async def test_many_uploads_at_once_fit_in_what_is_set_aside(chain, tmp_path, path, make, count):
    service = Service(chain, on_chain(chain, tmp_path / "data", pool_mib=0, slots=2))
    body = memoryview(json.dumps(make(), ensure_ascii=False).encode())

    async def pieces():
        for at in range(0, len(body), MIB // 4):
            yield bytes(body[at : at + MIB // 4])

    with as_process(["serve"], service.given, tmp_path / "log") as server:
        async with service.http:
            _, key = await service.agent()
            calls = (service.http.post(path, content=pieces(), headers=key) for _ in range(count))
            replies = await asyncio.gather(*calls)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]

    assert int(peak) * 1024 < 512 * MIB
    assert {reply.status_code for reply in replies} - {503} == {200}
    assert all("16777216" in reply.text for reply in replies if reply.is_success)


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
