"""Baselines on Docker, with our sandbox image: a container for each call, and llm-sandbox."""

import asyncio
import time
from contextlib import contextmanager

from app.sandbox import runtime
from app.sandbox.backends.box import environment
from app.sandbox.backends.containers import Docker, connect
from app.sandbox.packages import Packages
from bench.speed.bare import TIER

_CONFINED = {
    "mem_limit": TIER.memory,
    "nano_cpus": int(TIER.cpu * 10**9),
    "network_mode": "none",
    # llm-sandbox upgrades pip in each new container, which has no network.
    "environment": environment(Docker.runtime, TIER) | {"PIP_NO_INDEX": "1"},
}


def _caller(make_job, run):
    def timed(job):
        started = time.perf_counter()
        with run(job.code) as output:  # Clearing up is off the clock, as ours is.
            ended = time.perf_counter()
        job.check(output)
        return (ended - started) * 1000

    return lambda: asyncio.to_thread(timed, make_job())


class Containers:
    """Runs Python only. Raises SandboxError if no engine answers."""

    def __init__(self):
        self._client = connect()

    def prepare(self, settings, say):
        packages = Packages.read(settings.packages_file)
        if not runtime.image_is_built(packages):
            runtime.build_image(settings.runtime_dir, packages, settings.docker_base_image, say)
        self._image = runtime.image_name(packages)

    def close(self):
        self._client.close()

    def caller(self, make_job):
        return _caller(make_job, self._run)

    @contextmanager
    def _run(self, code):
        command = ["python", "-c", code]
        container = self._client.containers.run(self._image, command, detach=True, **_CONFINED)
        try:
            container.wait()
            yield container.logs().decode()
        finally:
            container.remove(force=True)

    @contextmanager
    def pooled_caller(self, make_job):
        """llm-sandbox at its quickest: containers are started ahead, and used again and again."""
        from llm_sandbox import SandboxSession  # noqa: PLC0415 - only the bench group has it.
        from llm_sandbox.pool import PoolConfig, create_pool_manager  # noqa: PLC0415

        @contextmanager
        def run(code):
            with SandboxSession(lang="python", pool=pool) as session:
                yield session.run(code).stdout

        pool = create_pool_manager(
            backend="docker",
            config=PoolConfig(min_pool_size=1, max_pool_size=1, acquisition_timeout=300),
            lang="python",
            image=self._image,
            client=self._client,
            runtime_configs=_CONFINED | {"command": "sh", "stop_signal": "SIGKILL"},
            keep_template=True,
        )
        try:
            yield _caller(make_job, run)
        finally:
            pool.close()
