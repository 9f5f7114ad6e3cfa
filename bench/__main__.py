"""Times Tollbox beside its baselines, and prints a table. Run it as root, on a quiet machine."""

import argparse
import asyncio
import os
import platform
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvloop

from bench.speed import (
    commands,
    growth,
    large,
    latency,
    node_requests,
    packages,
    rows,
    snapshots,
    throughput,
    watchers,
)
from bench.speed.beside import beside
from bench.speed.environment import open_environment, say

MEASURES = {
    measure.__name__.replace("_", "-"): measure
    for measure in (
        *(latency.warm, latency.back_to_back, latency.x402, latency.blocks),
        latency.short_blocks,
        *(latency.libraries, latency.session, latency.compiled, latency.cases),
        *(throughput.sustained, throughput.sustained_pandas, throughput.verdicts),
        *(throughput.tail, latency.cpu, throughput.routes),
        *(throughput.overload, growth.memory, growth.idle_pool, growth.scaling),
        commands.commands,
        packages.packages,
        snapshots.snapshots,
        watchers.watchers,
        large.large_results,
        node_requests.node_requests,
    )
}
_CHART = Path(__file__).parents[1] / "docs/images/speed.png"


async def measure(names, *, quick):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(throughput.AT_ONCE))
    found = []
    async with open_environment(quick=quick) as environment:
        backend = (await environment.server.service.http.get("/health.json")).json()["backend"]
        print(f"{os.cpu_count()} cores, {platform.machine()}, {backend} backend, standard tier.")
        print("A quick run: these figures mean nothing.\n" if quick else "")
        print(rows.HEADING)
        for name in names:
            started = time.monotonic()
            await asyncio.sleep(
                environment.size(1.5, 0)
            )  # The pool refills after the last measure.
            async for row in MEASURES[name](environment):
                print(rows.line(row.cells()), flush=True)
                found.append(row)
            say(f"({name}: {time.monotonic() - started:.0f} s)")
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", choices=MEASURES, nargs="+", action="extend")
    parser.add_argument("--quick", action="store_true", help="tiny counts, to see that it works")
    parser.add_argument("--chart", nargs="?", const=_CHART, type=Path, metavar="FILE")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="only compare with that")
    options = parser.parse_args()
    if options.beside:
        MEASURES["beside"] = lambda environment: beside(environment, options.beside)
        options.only = ["beside"]
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    found = uvloop.run(measure(options.only or MEASURES, quick=options.quick))
    if options.chart:
        from bench.speed.chart import draw  # noqa: PLC0415 - only the bench group has matplotlib.

        draw(found, options.chart)


if __name__ == "__main__":
    main()
