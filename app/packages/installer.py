"""Gives a program the layers that it needs: from the cache, or else by a fetch."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

import structlog
from msgspec.structs import replace

from app.concurrency import KeyedLock, RateLimiter, every, in_thread_if
from app.hashing import hashed
from app.packages.cache import Cache, Cached
from app.packages.fetch import FETCH_SECONDS, Fetch, PackageSet
from app.packages.gateway import Gateway
from app.packages.needs import as_script, needs_of
from app.packages.requirements import Requirement
from app.sandbox.backends.box import Backend, environment
from app.sandbox.capacity import FETCHES, Capacity
from app.sandbox.packages import Packages
from app.sandbox.program import NPM_LAYER, PYTHON_LAYER, Layer, Program
from app.sandbox.tiers import SMALLEST, Tier
from app.settings import Settings
from app.units import MIB
from tollbox.contract.errors import ApiError, InvalidError, TooManyError, UnavailableError

log = structlog.get_logger()

MOST_SECONDS = FETCH_SECONDS + 30
"""For all of a call's packages, with the wait for its turn."""
FETCHES_IN_A_ROW, SECONDS_PER_FETCH = 60, 30
_FETCH_MEMORY = 2048 * MIB
_TRIM_SECONDS, _FAILED_SECONDS = 60, 300
_LARGE_CODE = 2**14


@asynccontextmanager
async def open_installer(
    settings: Settings, backend: Backend, capacity: Capacity, runtime: Packages
) -> AsyncIterator["Installer | None"]:
    if not settings.packages:
        yield None
        return
    budget = settings.package_cache_mib * MIB
    cache = await asyncio.to_thread(Cache, settings.data_dir / "packages", budget)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(cache.writes.finish)
        await stack.enter_async_context(every(_TRIM_SECONDS, cache.trim))
        gateway = await stack.enter_async_context(Gateway(settings.pypi_url, settings.npm_url))
        origin = repr((runtime.digest(), backend.name, settings.pypi_url, settings.npm_url))
        yield Installer(backend, capacity, gateway, cache, runtime.installed(), origin)


def _fetch_tier(capacity: Capacity) -> Tier:
    """What is installed is in memory, beside the installer."""
    slots = max(1, capacity.share)
    memory, cpu = min(_FETCH_MEMORY, slots * capacity.slot_memory), min(2, slots * SMALLEST.cpu)
    return Tier("fetch", memory, cpu, FETCH_SECONDS, 256, memory * 3 // 4, 0)


class Installer:
    def __init__(
        self,
        backend: Backend,
        capacity: Capacity,
        gateway: Gateway,
        cache: Cache,
        installed: dict[str, dict[str, str]],
        origin: str,
    ) -> None:
        """`installed` has the runtime's versions, by registry. `origin` is part of each key."""
        self._backend, self._capacity, self.gateway = backend, capacity, gateway
        self._cache, self._installed, self._origin = cache, installed, origin
        self._tier = _fetch_tier(capacity)
        self.most_bytes = min(self._tier.memory // 2, cache.budget)
        self._turns, self._rate = KeyedLock(), RateLimiter(FETCHES_IN_A_ROW, 1 / SECONDS_PER_FETCH)
        self._failures: dict[str, tuple[float, ApiError]] = {}

    @asynccontextmanager
    async def supply(
        self, program: Program, payer: str
    ) -> AsyncIterator[tuple[Program, list[str]]]:
        """The program as it is to run, and the versions that were added.

        Raises ApiError, BusyError and SandboxError."""
        is_large = bool(program.files) or len(program.code) > _LARGE_CODE
        needs = await in_thread_if(is_large, lambda: needs_of(program))
        if program.language.boot.is_python and not program.is_notebook:
            program = replace(
                program, code=await in_thread_if(is_large, lambda: as_script(program.code))
            )
        with ExitStack() as held:
            layers, versions = [], []
            deadline = asyncio.get_running_loop().time() + MOST_SECONDS
            required = {each.registry: each for each in self._sets(program, needs.required)}
            for wanted in self._sets(program, needs.required | needs.optional):
                least = required.get(wanted.registry)
                if found := await self._best(wanted, least, payer, deadline, needs.has_try):
                    layers.append(Layer(wanted.layer, held.enter_context(self._cache.using(found))))
                    versions += found.versions
            yield self._with_layers(program, tuple(layers)), versions

    def _sets(self, program: Program, needed: Iterable[Requirement]) -> Iterator[PackageSet]:
        """For each registry of which the runtime lacks something."""
        for registry in ("npm", "pypi"):
            have, listed = (
                self._installed[registry],
                {it for it in needed if it.registry == registry},
            )
            if all(it.name in have and it.is_met_by(have[it.name]) for it in listed):
                continue
            detailed = [it.name for it in listed if it.detail]
            # The runtime's own stay in a set for PyPI, so that their versions are made to fit.
            kept = sorted(
                it
                for it in listed
                if it.detail or not (it.name in detailed or (registry == "npm" and it.name in have))
            )
            if registry == "npm" and (twice := {it for it in detailed if detailed.count(it) > 1}):
                raise InvalidError("invalid_package", f"{min(twice)} is asked for in two versions.")
            language = program.language
            python = language.boot.command[0] if language.boot.is_python else "python"
            yield PackageSet(registry, tuple(kept), python if registry == "pypi" else "")

    async def _best(
        self,
        wanted: PackageSet,
        least: PackageSet | None,
        payer: str,
        deadline: float,
        has_try: bool,
    ) -> Cached | None:
        """`wanted`, or as much as can be had of what it has beyond `least`."""
        optional = set(wanted.requirements) - set(least.requirements if least else ())
        try:
            async with asyncio.timeout_at(deadline):
                return await self._layer(wanted, payer, is_optional=bool(optional))
        except TimeoutError:
            message = f"{wanted.names} could not be fetched in time. Nothing was charged."
            raise UnavailableError("busy", message) from None
        except ApiError as error:
            if not (optional and (has_try or error.status == 400)):
                raise
            said = set(re.findall(r"[\w@/-]+", error.message.replace(wanted.names, "", 1).lower()))
        blamed = {each for each in optional if each.name in said}
        if blamed and blamed != optional:
            rest = tuple(each for each in wanted.requirements if each not in blamed)
            fewer: PackageSet | None = replace(wanted, requirements=rest)
        else:
            fewer = least
        return await self._best(fewer, least, payer, deadline, has_try) if fewer else None

    async def _layer(self, wanted: PackageSet, payer: str, *, is_optional: bool) -> Cached:
        shared, asked_at = hashed(repr((self._origin, wanted))), time.monotonic()
        keys = shared, hashed(shared + payer)
        if found := self._cache.find(*keys):
            return found
        async with self._turns[payer], self._turns[shared]:
            for at, error in filter(None, map(self._failures.get, keys)):
                # It failed while this call waited for it, or is not worth another try yet.
                if at > asked_at - _FAILED_SECONDS * (is_optional and error.status == 400):
                    raise type(error)(error.code, error.message)
            return self._cache.find(*keys) or await self._fetch(wanted, payer, keys)

    async def _fetch(self, wanted: PackageSet, payer: str, keys: tuple[str, str]) -> Cached:
        """`keys` are for a layer that all may use, and for one that is the payer's own."""
        fetch = Fetch(self._backend, self.gateway, wanted, payer)
        if self._rate.is_spent(payer):
            rule = f"{FETCHES_IN_A_ROW} sets of packages, and then one each {SECONDS_PER_FETCH} s"
            raise TooManyError(
                "too_many_fetches", f"A payer may fetch {rule}. Nothing was charged."
            )
        async with (
            self._capacity.hold(self._tier, FETCHES),
            self._cache.room(self.most_bytes) as folder,
        ):
            self._rate.spend(payer)
            started = time.monotonic()
            try:
                versions, size = await fetch.into(folder, self._tier, self.most_bytes)
            except (InvalidError, UnavailableError) as error:
                self._failures = {
                    k: v for k, v in self._failures.items() if v[0] > started - _FAILED_SECONDS
                }
                self._failures[keys[fetch.is_private]] = time.monotonic(), error
                raise
            layer = Cached(keys[fetch.is_private], folder.name, payer, versions, size, time.time())
            self._cache.add(layer)
        log.info("fetched", payer=payer, size=size, seconds=round(time.monotonic() - started, 2))
        return layer

    def _with_layers(self, program: Program, layers: tuple[Layer, ...]) -> Program:
        runtime, variables = self._backend.runtime, {}
        if layers:
            own = f"/packages/{PYTHON_LAYER}/bin:/packages/{NPM_LAYER}/.bin"
            first, _, rest = environment(runtime, program.tier)["PATH"].partition(":")
            variables["PATH"] = f"{first}:{own}:{rest}"
        if (
            program.language.name == "bash"
            and " venv" in program.code
            and " install" in program.code
        ):
            # So that an install into a new virtual environment succeeds too.
            libraries = f"{runtime}/python/lib/python3.11/site-packages"
            variables["UV_PYTHON"] = f"{runtime}/python/bin/python"
            variables["PYTHONPATH"] = f"/packages/{PYTHON_LAYER}:{libraries}"
        return (
            replace(program, layers=layers, env=variables | program.env) if variables else program
        )
