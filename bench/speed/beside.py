"""This checkout beside another, such as the last release, to show that a change is no slower."""

import json
import subprocess
from contextlib import closing

from bench.speed import programs
from bench.speed.client import Client
from bench.speed.environment import Server
from bench.speed.load import in_turns
from bench.speed.rows import Row
from harness.services import Service, as_process, on_chain, variables


async def beside(environment, checkout):
    """`checkout` has a .venv. It gets a sandbox runtime of its own, beside ours."""
    command, folder = [checkout / ".venv/bin/tollbox"], environment.folder / "beside"
    given = on_chain(
        environment.chain, folder, runtime_dir=f"{environment.settings.runtime_dir}-beside"
    )

    def run(*words):
        return subprocess.check_output([*command, *words], env=variables(**given))

    run("setup", "--no-chain")
    with (
        as_process(["serve"], given, folder.with_suffix(".log"), command=command) as process,
        closing(Client(given["port"])) as client,
    ):
        agent = json.loads(run("agents", "issue", "bench", "--amount", "100"))
        keys = {agent["agentId"]: {"Authorization": f"Bearer {agent['apiKey']}"}}
        servers = (
            environment.server,
            Server(Service(environment.chain, given), process.pid, client, keys),
        )
        warm = {"rounds": environment.size(150, 1), "pause": 0.1}
        no_pause = {
            "rounds": environment.size(6, 1),
            "pause": 0.4,
            "in_a_row": environment.size(40, 2),
        }
        for name, way_to_pay, turns in (
            ("prepaid, pool warm", Server.prepaid, warm),
            ("prepaid, no pause", Server.prepaid, no_pause),
            ("x402, local chain", Server.x402, warm | {"rounds": environment.size(40, 1)}),
        ):
            callers = [way_to_pay(server, programs.python) for server in servers]
            ours, theirs = await in_turns(callers, **turns)
            yield Row(f"Python, {name}", "ms", ours, "the other checkout", theirs)
