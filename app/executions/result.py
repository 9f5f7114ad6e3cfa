"""The answer to a run, with a plain sentence for whatever an agent could not guess."""

import re
from typing import Any

from app.sandbox.program import Outcome, Program
from app.units import MIB

_HINTS = {
    r"ModuleNotFoundError|Cannot find (module|package)|: command not found": (
        "If that is a package: only those listed in /llms.txt are installed, and there is no "
        "network to fetch more. Send your own modules in `files`."
    ),
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable"
    r"|EAI_AGAIN|ENOTFOUND|ENETUNREACH|Could not resolve host|Couldn't connect to server"
    r"|No matching distribution": (
        "The sandbox has no network, except its own loopback. Send data in `files` or `stdin`."
    ),
    r"No space left on device|ENOSPC": "This tier has {disk} MiB of disk.",
    r"Resource temporarily unavailable|can't start new thread|spawn\S* \S* ?EAGAIN": (
        "This tier allows {processes} processes and threads."
    ),
}


def limit_sentence(program: Program, outcome: Outcome) -> str | None:
    tier = program.tier
    reasons = {
        "timeout": f"it ran past its time limit of {program.seconds:g} s",
        "memory_limit": f"it ran out of memory; the {tier.name} tier has {tier.memory // MIB} MiB",
        "output_limit": f"it printed more than the {tier.name} tier's {tier.output // MIB} MiB",
    }
    reason = reasons.get(outcome.status)
    return reason and f"The program was stopped because {reason}."


def hint(program: Program, outcome: Outcome) -> str | None:
    ending = outcome.output[-4000:] if outcome.status == "error" else outcome.stderr[-4000:]
    for signs, advice in _HINTS.items() if ending else ():
        if re.search(signs, ending):
            return advice.format(disk=program.tier.disk // MIB, processes=program.tier.processes)
    return None


def describe(execution_id: str, program: Program, outcome: Outcome) -> dict[str, Any]:
    advice = hint(program, outcome)
    output = outcome.output
    if last := limit_sentence(program, outcome) or (outcome.status == "error" and advice):
        output += f"{last}\n" if output[-1:] in ("", "\n") else f"\n{last}\n"
    return {
        "success": outcome.status == "ok",
        "output": output,
        "executionTime": outcome.milliseconds,
        "executionId": execution_id,
        "status": outcome.status,
        "exitCode": outcome.exit_code,
        "stdout": outcome.stdout,
        "stderr": outcome.stderr,
        "memoryPeak": outcome.memory_peak,
        "files": outcome.files,
        "omittedFiles": outcome.omitted,
        **({"hint": advice} if advice else {}),
    }
