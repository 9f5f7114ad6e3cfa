"""Runs HumanEval and HumanEval-X JavaScript through the paid API and on the plain interpreters.

    python -m bench.humaneval FOLDER

FOLDER holds HumanEval.jsonl.gz and humaneval_js.jsonl.gz. Any difference makes the exit code 1.
"""

import argparse
import asyncio
import gzip
import json
import sys
import tempfile
from pathlib import Path

import uvloop

from app.devnet import anvil
from app.server import wiring
from app.settings import read_settings
from app.units import dollars
from tests.programs.plain import run_plainly
from tests.support.services import in_process, on_chain, program
from tests.support.wallets import PRICE

SUITES = {"python": "HumanEval.jsonl.gz", "javascript": "humaneval_js.jsonl.gz"}
AT_ONCE = 2


def read_tasks(file, language):
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        for task in map(json.loads, filter(str.strip, lines)):
            code = f"{task['prompt']}{task['canonical_solution']}\n{task['test']}\n"
            call = f"check({task['entry_point']})\n" if language == "python" else ""
            yield task["task_id"], code + call


def passed(result):
    # A failed console.assert only prints.
    return result["exitCode"] == 0 and not result["stderr"]


async def compare(service, language, tasks):
    """Prints the suite's figures, and returns how many programs differ."""
    wallet, turns = service.wallet(len(tasks) * PRICE), asyncio.Semaphore(AT_ONCE)

    async def both(code):
        async with turns:
            reply = await service.execute(program(code, language), wallet.pay())
            plain = await asyncio.to_thread(run_plainly, code, language)
        return {name: reply.raise_for_status().json()[name] for name in plain}, plain

    results = dict(zip(tasks, await asyncio.gather(*map(both, tasks.values())), strict=True))
    failed = [name for name, (boxed, _) in results.items() if not passed(boxed)]
    different = {name: pair for name, pair in results.items() if pair[0] != pair[1]}
    print(
        f"{language}: of {len(tasks)}, {len(tasks) - len(failed)} pass through the API and "
        f"{sum(passed(plain) for _, plain in results.values())} plainly; {len(different)} differ. "
        f"Failed: {', '.join(failed) or 'none'}"
    )
    for name, (boxed, plain) in different.items():
        print(f"{name}\n  API:   {boxed}\n  plain: {plain}")
    return len(different)


async def main(folder):
    suites = {name: dict(read_tasks(folder / file, name)) for name, file in SUITES.items()}
    settings = read_settings()
    isolation = wiring.isolation(settings, for_strangers=False)
    isolation.build(print)
    binary = anvil.install(settings.runtime_dir, print)
    with (
        tempfile.TemporaryDirectory() as scratch,
        anvil.running(binary, Path(scratch), lasting=False) as chain,
    ):
        async with in_process(chain, isolation, on_chain(chain, Path(scratch))) as service:
            differences = [await compare(service, *suite) for suite in suites.items()]
            print(f"The payee received ${dollars(service.revenue())}.")
    return any(differences)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help=f"holds {' and '.join(SUITES.values())}")
    sys.exit(uvloop.run(main(parser.parse_args().folder)))
