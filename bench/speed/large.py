"""What large results cost the server."""

import asyncio
import base64
import json

from sqlalchemy import func, select

from app.store.tables import results
from app.units import MIB
from bench.speed import processes
from bench.speed.environment import say
from bench.speed.programs import WrongAnswerError
from bench.speed.rows import Row
from harness.services import program, sql

_READ_BYTES_A_SECOND = 64_000


def _check(answer, size):
    if len(base64.b64decode(json.loads(answer)["files"][0]["content"])) != size:
        raise WrongAnswerError("a file came back short")


async def large_results(environment):
    async with environment.new_server() as server:
        service, keys = server.service, list(server.keys.values())
        printed, size = environment.size(8 * MIB, MIB), environment.size(16 * MIB, MIB)
        code = f"head -c {printed} /dev/zero; head -c {size} /dev/urandom >out/a"
        _check((await service.execute(program(code, "bash", "premium"), keys[0])).content, size)
        [(stored,)] = sql(service, select(func.length(results.c.body)))
        measure = "The largest result: NULs printed, and a random file"
        yield Row(
            f"{measure}, stored", "MiB", stored / MIB, "its bytes", (printed + size) / MIB, 1.2
        )
        yield Row(f"{measure}, server's peak", "MiB", processes.peak_mib(server.pid), at_most=600)

        count, size = environment.size(40, 2), environment.size(15 * MIB, MIB)
        body = program(f"head -c {size} /dev/urandom >out/a", "bash", "standard")
        processes.reset_peak(server.pid)
        started = []

        async def read_slowly(key):
            """Until every call has its answer under way, and then at full speed."""
            async with service.http.stream("POST", "/api/execute", json=body, headers=key) as reply:
                if reply.status_code == 503:  # It was free, so a client would try again.
                    say(json.loads(await reply.aread())["error"])
                    await asyncio.sleep(1)
                    return await read_slowly(key)
                reply.raise_for_status()
                parts = []
                started.append(key)
                async for part in reply.aiter_raw(_READ_BYTES_A_SECOND):
                    parts.append(part)
                    await asyncio.sleep(len(started) < count)
            return _check(b"".join(parts), size)

        await asyncio.gather(*(read_slowly(keys[n % len(keys)]) for n in range(count)))
        measure = f"Server's peak with {count} slow readers of {size // MIB} MiB"
        yield Row(measure, "MiB", processes.peak_mib(server.pid), at_most=600)
