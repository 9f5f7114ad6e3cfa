"""Finds the well-known packages that code imports. No name outside the table is ever guessed."""

import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

from app.packages.requirements import NPM_NAME, Requirement

_TABLE = tomllib.loads(Path(__file__).with_name("imports.toml").read_text())
PYTHON: dict[str, str] = {
    **{name: name.lower().replace("_", "-") for name in _TABLE["python"].split()},
    **_TABLE["distributions"],
}
"""The distribution that each import name means."""
_USED_WITH: dict[str, dict[str, str]] = _TABLE["used_with"]
NPM = frozenset(_TABLE["npm"].split())

_IMPORT = re.compile(
    r"""(?:^|[;:"'])[ \t]*+(?:import +([\w. ,]{1,500})|from +([\w.]{1,200}) +import +\(?\s?(\w*))"""
    r"""|(?:import_module|__import__)\(["']([\w.]{1,200})""",
    re.MULTILINE,
)
_REQUIRE = re.compile(rf"""\b(?:require\(|import\(|import|from) *+["'`]({NPM_NAME})[/"'`]""")
# An unclosed one runs to the end, so that no text is searched twice.
_LONG_STRING = re.compile(r"""(?s)(\"\"\"|''').*?(?:\1|\Z)""")
_SHORT_TEXT = re.compile(
    r"""((?:exec|import_module|__import__)\(|["']-c["'], ?)?(?:"[^"\n]*+"?|'[^'\n]*+'?|#.*)"""
)


def without_short_texts(code: str) -> str:
    """Python, without its comments, and the strings on one line that it does not run."""
    return _SHORT_TEXT.sub(lambda found: found[0] if found[1] else '""', code)


def without_long_strings(code: str) -> str:
    """Python, with each line still at its number."""
    return _LONG_STRING.sub(lambda found: '""' + "\n" * found[0].count("\n"), code)


def _modules(code: str) -> Iterator[list[str]]:
    """The parts of each name that Python imports."""
    for listed, origin, member, named in _IMPORT.findall(code):
        modules = [each.split()[0] for each in listed.split(",") if each.strip()]
        yield from (each.split(".") for each in modules or [named or f"{origin}.{member}"])


def in_python(code: str) -> Iterator[tuple[str, Requirement]]:
    """Each with the first part of its import name."""
    modules = list(_modules(code))
    for library in _USED_WITH.keys() & {parts[0] for parts in modules}:
        modules += [[more] for word, more in _USED_WITH[library].items() if word in code]
    for parts in modules:
        names = (".".join(parts[:count]) for count in (3, 2, 1))
        if known := next(filter(None, map(PYTHON.get, names)), None):
            name, bracket, extras = known.partition("[")
            yield parts[0], Requirement("pypi", name, bracket + extras)


def in_javascript(code: str) -> Iterator[tuple[str, Requirement]]:
    return ((name, Requirement("npm", name)) for name in _REQUIRE.findall(code) if name in NPM)


def beyond_the_table(code: str, named: Iterable[Requirement]) -> Iterator[tuple[str, Requirement]]:
    """Those that the code imports by their own name, and that the table would not bring."""
    python = {parts[0].lower().replace("_", "-"): parts[0] for parts in _modules(code)}
    npm = set(_REQUIRE.findall(code)) - NPM
    for each in named:
        module = python.get(each.name)
        if each.registry == "npm":
            is_wanted = each.name in npm
        elif module is None or module in sys.stdlib_module_names:
            is_wanted = False
        else:
            is_wanted = module not in PYTHON or each.detail.startswith("[")
        if is_wanted:
            yield module or each.name, each
