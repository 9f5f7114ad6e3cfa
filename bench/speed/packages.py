"""Packages on demand, from the public registries."""

import asyncio
import itertools
import statistics
import tempfile

from app.packages.guest.relay import NPM_SETTINGS
from bench.speed import programs
from bench.speed.load import in_turns
from bench.speed.rows import Row

_numbers = itertools.count(1)


def _new_set(language, template):
    """Another requirement each time, for the same version, so that none is in the cache."""

    def job():
        code = "print(1)" if language == "python" else "console.log(1)"
        return programs.Job(language, code, "1\n", more={"packages": [template % next(_numbers)]})

    return job


async def packages(environment):
    server, rounds = environment.server, environment.size(5, 1)
    code = "import jinja2\nprint(NUMBER * 2)"
    cached = programs.doubling("python", code, more={"packages": ["jinja2==3.1.5"]})
    cold = programs.doubling("python", code, more={"args": ["cold"]})
    ours, own = await in_turns([server.prepaid(cached), server.prepaid(cold)], 5 * rounds, 0.12)
    yield Row("`import jinja2` from the cache", "ms", ours, "from the runtime, cold", own, 1.2)

    uv = "uv pip install -q --no-cache --system-certs --compile-bytecode --target ."
    quiet = " ".join(f"--{name}=false" for name, it in NPM_SETTINGS.items() if it == "false")
    npm = f"npm install --silent --cache .cache {quiet}"
    for name, language, template, plain in (
        ("z3-solver", "python", "z3-solver>=0.%d", uv),
        ("django", "python", "django>=0.%d", uv),
        ("express", "javascript", "express@>=0.%d", npm),
    ):
        callers = (
            server.prepaid(_new_set(language, template)),
            _plainly(environment, f"{plain} {name}"),
        )
        ours, bare = await in_turns(callers, rounds, 2)
        yield Row(f"A first call with {name}", "ms", ours, f"plain {plain.split()[0]}", bare, 1.5)

    job, folder = _new_set("python", "z3-solver>=0.%d")(), server.service.settings.data_dir
    before, call = set(folder.glob("packages/*/")), server.prepaid(lambda: job, payers=5)
    await asyncio.gather(*(call() for _ in range(50)))
    made = len(set(folder.glob("packages/*/")) - before)
    yield Row("Fifty first calls for one set, at once", "fetches", made, at_most=1)

    alone, beside, call = [], [], server.prepaid(programs.python)
    for _ in range(rounds):
        alone += await in_turns([call], 15, 0.12)
        fetching = asyncio.ensure_future(server.prepaid(_new_set("python", "django>=0.%d"))())
        while not (await asyncio.wait([fetching], timeout=0.12))[0]:
            beside.append(await call())
        await asyncio.sleep(2)
    times = statistics.median(beside), "alone", statistics.median(alone)
    yield Row("A call with no packages, beside a fetch", "ms", *times, 1.5)


def _plainly(environment, command):
    async def call():
        with tempfile.TemporaryDirectory(dir=environment.folder) as folder:
            return await asyncio.to_thread(environment.bare.install, command.split(), folder)

    return call
