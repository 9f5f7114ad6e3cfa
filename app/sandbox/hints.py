"""A plain sentence for whatever an agent could not guess about how its program ended."""

import re
import signal

from msgspec import Struct

from app.sandbox.languages import Languages
from app.sandbox.program import Outcome, Program, without_fence
from app.units import MIB

_HINTS = {
    r"(?i:kaleido)": "Plotly cannot make images here. Use fig.show(), write_html, or matplotlib.",
    r"ModuleNotFoundError|Cannot find (module|package)|: command not found|\(LoadError\)"
    r"|no package called|Can't locate \S+ in @INC|no required module provides|unlinked crate"
    r"|error: package \S+ does not exist|fatal error: \S+: No such file|module '\S+' not found"
    r"|No matching distribution|ENOTCACHED|Installs are off": (
        "If that is a package, it is not installed. {packages}"
    ),
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable"
    r"|EAI_AGAIN|ENOTFOUND|ENETUNREACH|Could not resolve host|Couldn't connect to server": (
        "The sandbox has no network, except its own loopback. Send data as files, or in `stdin`."
    ),
    r"No space left on device|ENOSPC": "This tier has {disk} MiB of disk.",
    r"Resource temporarily unavailable|can't start new thread|spawn\S* \S* ?EAGAIN": (
        "This tier allows {processes} processes and threads."
    ),
}


class Reach(Struct, frozen=True):
    """What a program can get from outside its box."""

    packages: str = (
        "Name one from PyPI or npm in `packages`, unless /llms.txt says that this server fetches "
        "none. Send your own modules as files."
    )
    has_network: bool = False


FAILED = ("error", "compile_error")
# Short of a limit, only the program or its owner can have sent SIGKILL, so that is no news.
_SIGNALS = {128 + each: each for each in signal.Signals if each < 32 and each != signal.SIGKILL}
_USE_NOTEBOOK = (
    'This ran as a script. With "mode": "notebook", the last expression is printed, display(), '
    "magics and top-level await work, and every written file comes back."
)
_NOTEBOOK_ERRORS = re.compile(
    r"name '(display|get_ipython)' is not defined|'(await|async \w+)' outside"
    r"|^ +[%!]+\w.*\n +\^+\nSyntaxError",
    re.MULTILINE,
)
_LAST_EXPRESSION = re.compile(r"(?!pass$)\w+|\w[^=]*\.(head|tail|describe|value_counts)\([^()]*\)")
_NOT_DISPLAYED = re.compile(r"^<(PIL\.|IPython\.)|^Figure\(\d+x", re.MULTILINE)
# Python shows the line of a syntax error, and then a line that points into it.
_NEWER_PYTHON = re.compile(
    r"""^ +(type \w|(async )?(def|class) \w+\[|except |.*\b[rR]?[fFtT][rR]?["']).*\n"""
    r".*\nSyntaxError|^SyntaxError: f-string"
    r"|^ImportError: cannot import name '\w+' from '(itertools|typing|copy)'"
    r"|^AttributeError: module '(itertools|typing|copy|math|uuid)' has no attribute",
    re.MULTILINE,
)


def limit_sentence(program: Program, outcome: Outcome) -> str | None:
    tier, is_compiler = program.tier, outcome.compiler_limit is not None
    seconds = program.compile_seconds if is_compiler else program.seconds
    reasons = {
        "timeout": f"it ran past its time limit of {seconds:g} s",
        "memory_limit": f"it ran out of memory; the {tier.name} tier has {tier.memory // MIB} MiB",
        "output_limit": f"it printed more than the {tier.name} tier's {tier.output // MIB} MiB",
    }
    reason = reasons.get(outcome.compiler_limit or outcome.status)
    if reason and is_compiler:
        return f"The compiler was stopped because {reason}. A larger tier has more memory and CPU."
    return reason and f"The program was stopped because {reason}."


def _python_hint(program: Program, outcome: Outcome, languages: Languages) -> str | None:
    errors = outcome.stderr[-4000:]
    if not (program.is_notebook or program.cases):
        is_dropped = (
            any(each.reason == "written outside out/" for each in outcome.omitted)
            or _LAST_EXPRESSION.fullmatch(program.code.rstrip()[-200:].rpartition("\n")[2])
            or _NOT_DISPLAYED.search(outcome.stdout[-4000:])
            or not (outcome.output or outcome.files or "assert" in program.code)
        )
        if _NOTEBOOK_ERRORS.search(errors) or (is_dropped and outcome.status == "ok"):
            return _USE_NOTEBOOK
    if program.language.name == "python" and _NEWER_PYTHON.search(errors):
        other = 'use "language": "python3.14"'
        fix = other if "python3.14" in languages else "rewrite it: this server has no python3.14"
        return f"python is 3.11. If this needs a newer one, {fix}."
    return None


def hint(
    program: Program, outcome: Outcome, languages: Languages, reach: Reach | None = None
) -> str | None:
    reach = reach or Reach()
    ending = outcome.output[-4000:] if outcome.status in FAILED else outcome.stderr[-4000:]
    for signs, advice in _HINTS.items() if ending else ():
        if re.search(signs, ending) and not (reach.has_network and "network" in advice):
            disk, processes = program.tier.disk // MIB, program.tier.processes
            return advice.format(disk=disk, processes=processes, packages=reach.packages)
    if outcome.status == "error" and (ended_by := _SIGNALS.get(outcome.exit_code)):
        meaning = f"{ended_by.name} ({signal.strsignal(ended_by)})"
        return f"Exit code {outcome.exit_code} stands for the signal {meaning}."
    if (
        outcome.status in FAILED
        and not outcome.stdout
        and "\n```" in f"\n{without_fence(program.code)}"
    ):
        return "If `code` has Markdown in it, send only the program."
    return _python_hint(program, outcome, languages) if program.language.notebook else None
