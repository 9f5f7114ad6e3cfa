"""Runs the programs of ambitious.toml through the paid API, with packages from the registries."""

import sys
import tomllib
from pathlib import Path

import uvloop

from bench.paid import paid_service
from harness.services import program

LEAST_THAT_MUST_WORK = 45


async def main():
    programs = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    worked = 0
    async with paid_service(["python"]) as service:
        for name, each in programs.items():
            job = program(each["code"], each["language"], "standard")
            result = (await service.execute(job, service.wallet().pay())).json()
            worked += bool(result.get("success"))
            print(f"{name}: {result.get('status') or result['code']}", flush=True)
            if not result.get("success"):
                print(result.get("message") or result["output"][-1000:])
    print(f"{worked} of {len(programs)} work.")
    return worked < LEAST_THAT_MUST_WORK


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
