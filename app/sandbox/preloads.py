"""Chooses the libraries that a Python sandbox imports while it waits for a program."""

import functools
import re
from collections.abc import Collection

from msgspec.structs import replace

from app.sandbox.languages import LANGUAGES, Boot, Preload

_IMPORT = re.compile(r"^(?:import ((?:[\w. ]{1,60},){0,20}[\w. ]{1,60})|from (\w+))", re.MULTILINE)
_PREPARES_IMPORT = re.compile(r"environ|putenv|sys\.(?:path|modules|meta_path)")
_SEARCHED = 16_384
# An uploaded file with such a name may change what an import does.
_AFFECTS_IMPORTS = (".py", "matplotlibrc")


def imported(code: str) -> set[str]:
    """The packages that unindented lines near the top import, with nothing set up for it first."""
    top = _PREPARES_IMPORT.split(code[:_SEARCHED], maxsplit=1)[0]
    outside_strings = "".join("".join(top.split('"""')[::2]).split("'''")[::2])
    lists = ("".join(each) for each in _IMPORT.findall(outside_strings))
    return {re.split("[. ]", name.strip())[0] for each in lists for name in each.split(",")}


def preloaded(boot: Boot, code: str, paths: Collection[str], memory: int) -> Boot:
    """`boot`, with the libraries that this program would import anyway, if they fit `memory`."""
    if not boot.is_python or "import" not in code:
        return boot
    names = imported(code)
    found = [each for each in LANGUAGES["python"].preloads if each.package in names]
    covered = {name for each in found for name in each.includes}
    wanted = tuple(each for each in found if each.package not in covered)
    if not wanted or any(path.endswith(_AFFECTS_IMPORTS) for path in paths):
        return boot
    larger = with_preloads(boot, wanted)
    return larger if larger.idle_memory < memory * 0.75 else boot


@functools.cache
def with_preloads(boot: Boot, preloads: tuple[Preload, ...]) -> Boot:
    variables = dict(boot.environment)
    modules = [variables["BOX_PRELOAD"], *(module for each in preloads for module in each.modules)]
    return replace(
        boot,
        name="+".join([boot.name, *(each.package for each in preloads)]),
        idle_memory=boot.idle_memory + sum(each.idle_memory for each in preloads),
        environment=tuple((variables | {"BOX_PRELOAD": " ".join(modules).strip()}).items()),
    )
