"""Finds out whether each part works by using it."""

import errno
import os
import resource
import secrets

from sqlalchemy import Connection, delete, insert
from sqlalchemy.exc import DBAPIError

from app.sandbox.languages import LANGUAGES, Language
from app.sandbox.pool import Pool
from app.sandbox.program import Outcome, Program, SandboxError
from app.sandbox.tiers import SMALLEST, TIERS
from app.store.db import Database, reason
from app.store.tables import replicas
from app.units import MIB

# What a few sandboxes need to start.
_SPARE_DESCRIPTORS = 32
# A toolchain's first run may have to read a hundred MiB from a slow disk.
_USUAL_SECONDS, _TOOLCHAIN_SECONDS = 60, 300


async def _run(pool: Pool, language: Language, code: str) -> Outcome:
    fitting = (tier for tier in TIERS.values() if tier.memory >= language.least_memory_mib * MIB)
    seconds = _USUAL_SECONDS if language.name in LANGUAGES else _TOOLCHAIN_SECONDS
    program = Program(language, next(fitting, SMALLEST), code, seconds, compile_seconds=seconds)
    async with pool.take(program.tier, program.boot, demand=False) as sandbox:
        return await sandbox.run(program)


async def canary(pool: Pool, language: Language) -> str:
    """The language's version, as a real run prints it. Raises SandboxError."""
    outcome = await _run(pool, language, language.prints_version)
    if outcome.status != "ok" or not outcome.stdout[:1].isdigit():
        raise SandboxError(f"a program in {language.name} failed: {outcome.output[-300:]}")
    return outcome.stdout.strip()


async def versions(pool: Pool) -> dict[str, str]:
    return {name: await canary(pool, each) for name, each in pool.backend.languages.items()}


async def database_fault(database: Database) -> str | None:
    def write(connection: Connection) -> None:
        row = {"id": -secrets.randbelow(2**31) - 1, "node": "", "seen_at": 0}
        connection.execute(insert(replicas), row)
        connection.execute(delete(replicas).where(replicas.c.id == row["id"]))

    try:
        await database.write(write)
    except DBAPIError as error:
        return f"the database does not take writes: {reason(error)}"
    return None


def descriptors_fault() -> str | None:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        in_use = len(os.listdir("/dev/fd"))
    except OSError as error:
        in_use = limit if error.errno in (errno.EMFILE, errno.ENFILE) else 0
    if limit < 0 or limit - in_use >= max(_SPARE_DESCRIPTORS, limit // 20):
        return None
    return f"file descriptors are running out: {in_use} of {limit} are in use (ulimit -n)"


async def check_isolation(pool: Pool) -> None:
    """Tries, gently, the limits that depend on how this machine is set up."""
    trials = {
        "the memory limit": (f"b'x' * {SMALLEST.memory * 3 // 2}", "memory_limit"),
        "the read-only root": ("import os; assert os.statvfs('/usr/bin').f_flag & 1", "ok"),
        "the ban on a network": ("assert not open('/proc/net/route').readlines()[1:]", "ok"),
    }
    for limit, (code, expected) in trials.items():
        if (await _run(pool, LANGUAGES["python"], code)).status != expected:
            raise SandboxError(f"{limit} does not hold on this machine")
