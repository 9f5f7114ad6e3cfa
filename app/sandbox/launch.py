"""The shell scripts that compile and start a program inside a sandbox."""

import shlex

from app.sandbox.languages import Language, node_heap_mib
from app.sandbox.program import Program
from app.sandbox.tiers import Tier


def _variables(language: Language, runtime: str, tier: Tier) -> str:
    """Sets what a language's `compile` and `run` may use, but for MAIN and BUILD."""
    values = {
        "RUNTIME": runtime,
        "TOOLCHAIN": f"{runtime}/toolchains/{language.name}",
        "HEAP_MIB": str(node_heap_mib(tier)),
        "CORES": str(tier.threads),
    }
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())


def for_saved_file(
    language: Language, runtime: str, tier: Tier, build: str
) -> tuple[list[str], list[str]]:
    """The commands that compile and run the file whose path is appended to them."""
    start = f"MAIN=$1 BUILD={build} {_variables(language, runtime, tier)}\nset -e\n"
    shell = ("/bin/sh", "-c")
    return [*shell, start + language.compile, "sh"], [*shell, f"{start}exec {language.run}", "sh"]


def script(program: Program, runtime: str) -> bytes:
    """For wait.sh, quoted as one word on one line."""
    language = program.runner
    lines = [f"MAIN={language.main} BUILD=/tmp/home/.build"]
    lines.append(_variables(language, runtime, program.tier))
    if language.compile:
        more = [f"./{path}" for path in program.files if path.endswith(language.suffixes)]
        # Sandbox.run starts the program's clock at the C, and then sends a line and stdin.
        lines += [
            f'mkdir "$BUILD"; (set -e -- {shlex.join([language.main, *more])}',
            language.compile,
            ") </dev/null >&2 || exit; printf C; read -r _",
        ]
    lines.append(f"set -- {language.run.strip()} {shlex.join(program.args)}")
    if program.env:
        # The command is looked up first, since the program may have a PATH of its own.
        given = shlex.join(f"{name}={value}" for name, value in program.env.items())
        lines.append(f'found=$(command -v "$1"); shift; set -- env {given} "$found" "$@"')
    return shlex.quote("\n".join([*lines, 'exec "$@"'])).replace("\n", "'\"$newline\"'").encode()
