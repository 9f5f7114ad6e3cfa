"""Runs the analysis programs of analysis.toml through the paid API, in notebook mode."""

import sys
import tomllib
from pathlib import Path

import uvloop

from bench.paid import paid_service
from harness.services import program

LEAST_THAT_MUST_WORK = 48


async def main():
    programs = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    worked = 0
    async with paid_service(["python"]) as service:
        wallet = service.wallet()
        for name, each in programs.items():
            files = [{"path": path, "content": v} for path, v in each.get("files", {}).items()]
            job = program(each["code"], tier="standard", mode="notebook", files=files)
            result = (await service.execute(job, wallet.pay())).raise_for_status().json()
            lost = [file["path"] for file in result["omittedFiles"]]
            works = result["success"] and not lost and "missing from font" not in result["stderr"]
            worked += works
            print(f"{name}: {result['status']}, {len(result['files'])} files", flush=True)
            if not works:
                print(f"{result['output'][-500:]}\nNot returned: {lost}")
    print(f"{worked} of {len(programs)} work.")
    return worked < LEAST_THAT_MUST_WORK


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
