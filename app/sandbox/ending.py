"""How a program ended: a paid call, a case, a cell, or a workspace's command or job.

It is judged by the clock and the kernel's counts, never by what the program printed.
"""

import signal
from typing import Annotated

from msgspec import Meta, Struct

from app.sandbox.output import Printed
from app.sandbox.program import Outcome, Program, Status

KILLED = 128 + signal.SIGKILL
_ABORTED = 128 + signal.SIGABRT

ExitCode = Annotated[int, Meta(ge=0, le=255)]


class Ending(Struct, frozen=True):
    exit_code: ExitCode
    has_run: bool = True
    """False if it did not compile. The other fields are then the compiler's."""
    in_time: bool = True
    overflowed: bool = False
    memory_kills: int = 0
    """How many processes the kernel killed for memory, in its sandbox and while it ran."""
    memory_peak: int | None = None
    shares_memory: bool = False
    """Whether other programs ran in that sandbox, as they do in a workspace."""


def ran_out_of_memory(program: Program, ending: Ending) -> bool:
    was_large = (ending.memory_peak or 0) >= program.tier.memory // 2
    if program.language.is_node and ending.exit_code == _ABORTED and was_large:
        return True  # V8 aborts at its heap limit, before the kernel would step in.
    # Among several programs, the kernel kills the largest.
    was_the_victim = not ending.shares_memory or ending.exit_code == KILLED or was_large
    return ending.memory_kills > 0 and was_the_victim


def status_of(program: Program, ending: Ending) -> Status:
    """Of the program, or of its compiler if it has not run."""
    if ending.overflowed:
        return "output_limit"
    if not ending.in_time:
        return "timeout"
    if ending.exit_code == 0:
        return "ok"
    return "memory_limit" if ran_out_of_memory(program, ending) else "error"


def outcome_of(program: Program, ending: Ending, printed: Printed) -> Outcome:
    """Without its times and files."""
    status = status_of(program, ending)
    return Outcome(
        status=status if ending.has_run else "compile_error",
        exit_code=ending.exit_code,
        milliseconds=0,
        memory_peak=ending.memory_peak,
        output=printed.both,
        stdout=printed.stdout,
        stderr=printed.stderr,
        files=[],
        omitted=[],
        compiler_limit=None if ending.has_run or status in ("ok", "error") else status,
    )
