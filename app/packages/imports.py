"""Finds the well-known packages that code imports. No name outside the table is ever guessed."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from app.packages.requirements import NPM_NAME, Requirement

_TABLE = tomllib.loads(Path(__file__).with_name("imports.toml").read_text())
PYTHON: dict[str, str] = {
    **{name: name.lower().replace("_", "-") for name in _TABLE["python"].split()},
    **_TABLE["distributions"],
}
"""The distribution that each import name means."""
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


def in_python(code: str) -> Iterator[tuple[str, Requirement]]:
    """Each with the first part of its import name."""
    for listed, origin, member, named in _IMPORT.findall(code):
        modules = [each.split()[0] for each in listed.split(",") if each.strip()]
        for module in modules or [named or f"{origin}.{member}"]:
            parts = module.split(".")
            names = (".".join(parts[:count]) for count in (3, 2, 1))
            if known := next(filter(None, map(PYTHON.get, names)), None):
                name, bracket, extras = known.partition("[")
                yield parts[0], Requirement("pypi", name, bracket + extras)


def in_javascript(code: str) -> Iterator[tuple[str, Requirement]]:
    return ((name, Requirement("npm", name)) for name in _REQUIRE.findall(code) if name in NPM)
