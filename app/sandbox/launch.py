"""The shell scripts that compile and start a program inside a sandbox."""

import re
import shlex

from app.sandbox.languages import Language, node_heap_mib
from app.sandbox.program import NPM_LAYER, Program
from app.sandbox.tiers import Tier
from app.units import MIB

LARGEST_BUILD = 32 * MIB
"""Under cases, where a build is carried from one sandbox to the next."""
GIVEN_PATH = "BOX_GIVEN_PATH"
# The command is looked up first, since the program may have a PATH of its own.
_LOOK_UP = 'found=$(command -v "$1"); shift; set -- "$found" "$@"'
_BY_LINE = 'lines=$RUNTIME/inside/lines; . "$lines/enable.sh"\n'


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
    language: Language, runtime: str, tier: Tier, build: str, *, has_own_path: bool = False
) -> tuple[list[str], list[str]]:
    """The commands that compile and run the file whose path is appended to them.

    If the program `has_own_path`, the variable GIVEN_PATH holds it.
    """
    start = f"MAIN=$1 BUILD={build} {_variables(language, runtime, tier)}\nset -e\n"
    shell, run = ("/bin/sh", "-c"), f"exec {language.run}"
    if has_own_path:
        use_path = f"PATH=${GIVEN_PATH}; unset {GIVEN_PATH}"
        run = f'set -- {language.run.strip()}\n{_LOOK_UP}; {use_path}; exec "$@"'
    return [*shell, start + language.compile, "sh"], [*shell, start + _BY_LINE + run, "sh"]


def _compiling(program: Program, first: str = "") -> str:
    language = program.language
    more = [f"./{path}" for path in program.files if path.endswith(language.suffixes)]
    included = set(re.findall(r'#include "(.{1,1024}?)"', program.code)) if more else ()
    sources = shlex.join([language.main, *(path for path in more if path[2:] not in included)])
    # Before `||`, or anywhere else that is a condition, the shell would ignore `set -e`.
    options = shlex.quote(" ".join(program.compiler_options))
    return (
        f'mkdir "$BUILD"; (OPTIONS={options}; {first}set -e -- {sources}\n'
        f"{language.compile}\n) </dev/null >&2\n"
        'status=$?; [ "$status" = 0 ] || exit "$status"'
    )


def _for_wait_sh(program: Program, runtime: str, lines: list[str]) -> bytes:
    """Quoted as one word on one line."""
    language = program.runner
    start = (
        f"MAIN={language.main} BUILD=/tmp/home/.build {_variables(language, runtime, program.tier)}"
    )
    return shlex.quote("\n".join([start, *lines])).replace("\n", "'\"$newline\"'").encode()


def _linking(program: Program) -> list[str]:
    """Node looks in /tmp before it comes to the runtime's packages."""
    return [f"ln -s /packages/{it.name} /tmp" for it in program.layers if it.name == NPM_LAYER]


def script(program: Program, runtime: str) -> bytes:
    """Compiles and runs it."""
    # Sandbox.run starts the program's clock at the C, and then sends a line and stdin.
    lines = [_compiling(program), "printf C; read -r _"] if program.runner.compile else []
    lines += _linking(program)
    if program.stdin:
        lines.append('head -c "$stdin" >/tmp/home/.stdin; exec </tmp/home/.stdin')
    lines.append(f"set -- {program.runner.run.strip()} {shlex.join(program.args)}")
    if program.env:
        given = shlex.join(f"{name}={value}" for name, value in program.env.items())
        lines.append(f'{_LOOK_UP}; set -- env {given} "$@"')
    return _for_wait_sh(program, runtime, [*lines, 'exec "$@"'])


def for_cases(program: Program, runtime: str, *, is_built: bool) -> bytes:
    """Compiles it, and prints the words of its command, a newline and the build, as trees.py lists
    it. If it `is_built`, it only makes that again from standard input."""
    trees = 'python -I -S "$RUNTIME/inside/python/trees.py"'
    if is_built:
        return _for_wait_sh(program, runtime, [trees])
    lines = [f"set -- {program.language.run.strip()}", _LOOK_UP, r"""printf '%s\0' "$@"; echo"""]
    if program.language.compile:
        # Whatever the compiler left in the home folder would be written anew for each case.
        lines.insert(0, _compiling(program, "mkdir /tmp/.home; HOME=/tmp/.home; "))
        lines.append("rm -r /tmp/.home")
    if program.language.compile or program.layers:
        lines += [*_linking(program), f'{trees} "$BUILD" /tmp/{NPM_LAYER}']
    return _for_wait_sh(program, runtime, lines)
