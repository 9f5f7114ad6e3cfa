"""One fetch. A box installs the packages, and a second, which runs none of their code, writes them
to the host's folder."""

import asyncio
import functools
import re
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from app.packages.gateway import Gateway, Use
from app.packages.requirements import Registry, Requirement
from app.sandbox.backends.box import Backend, BoxSpec, environment
from app.sandbox.guest import Guest, archive
from app.sandbox.mux import Channel, ClosedError
from app.sandbox.program import NPM_LAYER, PYTHON_LAYER, Layer
from app.sandbox.tiers import TIERS, Tier
from app.units import MIB
from tollbox.contract.errors import ApiError, InvalidError, TooManyError, UnavailableError

FETCH_SECONDS = 120
_NO_ROOM = re.compile("No space left on device|ENOSPC|out of memory")


class PackageSet(Struct, frozen=True):
    """What one layer holds."""

    registry: Registry
    requirements: tuple[Requirement, ...]
    python: str = ""
    """The command of the Python that it is for."""

    @property
    def layer(self) -> str:
        return NPM_LAYER if self.registry == "npm" else PYTHON_LAYER

    @property
    def names(self) -> str:
        more = " and others" if len(self.requirements) > 20 else ""
        return ", ".join(map(str, self.requirements[:20])) + more


class _Answer(Struct):
    failure: str | None = None
    versions: list[str] = []
    has_scripts: bool = False
    size: int = 0


class _FailedError(Exception):
    pass


class Fetch:
    def __init__(self, backend: Backend, gateway: Gateway, wanted: PackageSet, payer: str) -> None:
        self._backend, self._gateway, self._wanted = backend, gateway, wanted
        self._use = Use(payer, (wanted.registry,))
        self._ran_scripts = False

    @property
    def is_private(self) -> bool:
        """Whether a package's own code may have had a part in the outcome."""
        return self._ran_scripts or self._use.has_sources

    async def into(self, folder: Path, tier: Tier, most: int) -> tuple[list[str], int]:
        """The versions, and the room that they take. Raises ApiError and SandboxError."""
        self._use.room, layer = most, Layer(self._wanted.layer, folder, is_writable=True)
        async with AsyncExitStack() as stack:
            installer, writer = self._guest(tier), self._guest(TIERS["standard"], layer)
            for guest in (installer, writer):
                stack.push_async_callback(guest.close)
            await installer.start()
            stack.callback((starting := asyncio.ensure_future(writer.start())).cancel)
            try:
                async with asyncio.timeout(FETCH_SECONDS):
                    versions = await self._install(installer)
                    await starting
                    return versions, await self._carry(installer, writer, most)
            except TimeoutError:
                raise self._error(f"it took more than {FETCH_SECONDS} s", most) from None
            except _FailedError as error:
                raise self._error(str(error), most) from None
            except (ClosedError, msgspec.DecodeError):
                raise self._error("the installer was killed, or ran out of memory", most) from None

    def _guest(self, tier: Tier, *layers: Layer) -> Guest:
        use = Use(self._use.payer, ()) if layers else self._use
        spec = BoxSpec(
            tier,
            ("ulimit -c 0; ulimit -n 4096",),
            environment(self._backend.runtime, tier),
            layers=layers,
        )
        accept = functools.partial(self._gateway.serve, use=use)
        return Guest(self._backend, spec, archive("app.packages.guest"), accept)

    async def _install(self, installer: Guest) -> list[str]:
        wanted = self._wanted
        request = {"do": wanted.registry, "requirements": list(map(str, wanted.requirements))}
        with installer.mux.open(
            **request, **({"python": wanted.python} if wanted.python else {})
        ) as channel:
            answer = await _answer(channel)
        if answer.has_scripts:
            self._ran_scripts = True
            with installer.mux.open(**request, scripts=True) as channel:
                answer = await _answer(channel)
        # npm passes over an optional dependency that it cannot get.
        if self._use.is_down or self._use.is_limited or self._use.room < 0:
            raise _FailedError
        return answer.versions

    async def _carry(self, installer: Guest, writer: Guest, most: int) -> int:
        with (
            installer.mux.open(do="send") as source,
            writer.mux.open(do="receive", layer=self._wanted.layer, most=most) as sink,
        ):
            async for data in source:
                with suppress(ClosedError):  # It has left its reason.
                    await sink.send(data)
                if sink.closed.is_set():
                    break
            sink.end()
            return (await _answer(sink)).size

    def _error(self, said: str, most: int) -> ApiError:
        names, free = self._wanted.names, "Nothing was charged."
        if self._use.is_down:
            message = f"{names} cannot be fetched just now, since the registry fails. {free}"
            return UnavailableError("registry_unavailable", message)
        if self._use.is_limited:
            return TooManyError("too_many_fetches", f"You have downloaded too much lately. {free}")
        if self._use.room < 0 or _NO_ROOM.search(said):
            message = (
                f"{names} would take more than the {most // MIB} MiB that packages may. {free}"
            )
            return InvalidError("package_too_large", message)
        return InvalidError(
            "package_failed", f"{names} could not be installed. {free}\n{said[:2000]}"
        )


async def _answer(channel: Channel) -> _Answer:
    data = b""
    while len(data) < MIB // 4 and (message := await channel.receive()):
        data += message
    answer = msgspec.json.decode(data, type=_Answer)
    if answer.failure is not None:
        raise _FailedError(answer.failure)
    return answer
