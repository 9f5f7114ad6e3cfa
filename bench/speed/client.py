"""A keep-alive HTTP client that costs microseconds, and the paid call made with it."""

import asyncio
import itertools
import re
import time
from typing import NamedTuple

import msgspec

from bench.speed.programs import WrongAnswerError

_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)")
# The server closes a connection that has been idle for longer than a minute.
_IDLE_SECONDS = 30


class Answer(NamedTuple):
    status: int
    body: bytes
    ms: float


def encode(path, body=None, headers=None):
    content = b"" if body is None else msgspec.json.encode(body)
    fields = {"Host": "localhost", **(headers or {})}
    if body is not None:
        fields |= {"Content-Type": "application/json", "Content-Length": len(content)}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{'POST' if content else 'GET'} {path} HTTP/1.1\r\n{head}\r\n".encode() + content


def order(job, headers):
    body = {"code": job.code, "language": job.language, "tier": "standard", **job.more}
    more = {"files": job.files, "cases": job.cases, "mode": job.mode != "script" and job.mode}
    return encode("/api/execute", body | {k: v for k, v in more.items() if v}, headers)


def check(job, answer):
    if answer.status != 200:
        raise WrongAnswerError(f"{answer.status}: {answer.body[:300]!r}")
    result = msgspec.json.decode(answer.body)
    job.check("".join(each["stdout"] for each in result.get("cases", ())) or result["output"])
    if result.get("passed", 0) != len(job.cases):
        raise WrongAnswerError(f"{job.code!r} passed {result['passed']} cases")
    if len(result["files"]) != job.files_out:
        raise WrongAnswerError(f"{job.code!r} returned {len(result['files'])} files")
    return result


class Client:
    def __init__(self, port):
        self._port, self._idle = port, []

    async def send(self, request):
        """Times from the first byte written to the last byte read."""
        while self._idle and time.perf_counter() - self._idle[-1][2] > _IDLE_SECONDS:
            self._idle.pop()[1].close()
        if self._idle:
            reader, writer, _ = self._idle.pop()
        else:
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port, limit=2**23)
        started = time.perf_counter()
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(_LENGTH.search(head)[1]))
        ended = time.perf_counter()
        self._idle.append((reader, writer, ended))
        return Answer(int(head[9:12]), body, (ended - started) * 1000)

    def caller(self, make_job, payers):
        """Makes one call each time, as the next of `payers`, which are functions giving headers."""
        turns = itertools.cycle(payers)

        async def call():
            job = make_job()
            answer = await self.send(order(job, next(turns)()))
            result = check(job, answer)
            # With cases, as for the baseline, all of the call counts but for the compiler.
            return answer.ms - (result["compileTime"] if job.cases else 0)

        return call

    def close(self):
        while self._idle:
            self._idle.pop()[1].close()
