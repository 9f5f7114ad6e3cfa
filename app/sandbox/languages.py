"""The languages. Each is one TOML file; docs/languages.md describes the fields."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from app.sandbox.tiers import Tier
from app.units import MIB

FOLDER = Path(__file__).parent / "recipe/languages"
# V8 sizes its heap from the host's memory, and would collect too lazily for a tier.
_NODE_HEAP_SHARE = 0.8

_Word = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9+#.-]{0,31}$")]
_FileName = Annotated[str, Meta(pattern=r"^\w[\w+.-]*$")]


def node_heap_mib(tier: Tier) -> int:
    return int(tier.memory * _NODE_HEAP_SHARE) // MIB


class Boot(Struct, frozen=True, forbid_unknown_fields=True):
    """A command that waits for its program; `{inside}`, `{heap}` and `{stack}` are filled in."""

    name: str
    command: tuple[str, ...]
    idle_memory: int
    environment: tuple[tuple[str, str], ...] = ()
    main: str = "main.py"
    """The file that it writes the program to."""
    is_cold: bool = False
    """It is only a shell, which gets the commands to run with the program."""
    returns_all_files: bool = False
    is_for_cases: bool = False
    runs_cases: bool = False
    """Its interpreter is the box's first process, and supervises all of a call's cases."""

    @property
    def is_python(self) -> bool:
        """Whether it waits in inside/python/sitecustomize.py."""
        return any(name == "BOX_PRELOAD" for name, _ in self.environment)


class Preload(Struct, frozen=True, forbid_unknown_fields=True):
    """For a program that imports `package`, a sandbox may import `modules` while it waits."""

    package: str
    modules: tuple[str, ...]
    idle_memory: int
    includes: tuple[str, ...] = ()
    """Other preloads that this one makes needless."""


def cold_boot(name: str, main: str, *, returns_all_files: bool = False) -> Boot:
    command = ("sh", "{inside}/wait.sh", main)
    return Boot(name, command, 2 * MIB, (), main, True, returns_all_files)


class Language(Struct, frozen=True, forbid_unknown_fields=True):
    name: _Word
    aliases: tuple[_Word, ...]
    main: _FileName
    boot: Boot
    prints_version: str
    run: str = ""
    compile: str = ""
    notebook: "Language | None" = None
    """The same language as it runs in notebook mode."""
    short_name: str = ""
    extensions: tuple[str, ...] = ()
    version_of: str = ""
    least_memory_mib: int = 0
    start_ms: int = 0
    standards: dict[str, str] = {}
    takes_options: str = ""
    debian: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    commands: tuple[_FileName, ...] = ()
    activate: str = ""
    prepare: str = ""
    preloads: tuple[Preload, ...] = ()

    @property
    def is_node(self) -> bool:
        """Whether it runs on Node, with a heap of `node_heap_mib`."""
        return "--max-old-space-size" in self.run

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (PurePosixPath(self.main).suffix, *self.extensions)


Languages = Mapping[str, Language]


def read_language(file: Path) -> Language:
    """Raises ValueError, with the file's name and what is wrong in it."""

    def with_boot(fields: dict[str, Any], name: str, *, is_notebook: bool) -> dict[str, Any]:
        cold = cold_boot(name, fields["main"], returns_all_files=is_notebook)
        warm = fields["boot"] | {"is_cold": False} if "boot" in fields else {}
        return {"aliases": (), **fields, "boot": msgspec.structs.asdict(cold) | warm}

    try:
        given = tomllib.loads(file.read_text("utf-8-sig"))
        fields = with_boot(given, given["name"], is_notebook=False) | {"run": given["run"]}
        if notebook := given.pop("notebook", None):
            given.pop("boot", None)
            name = f"{given['name']}+notebook"
            fields["notebook"] = with_boot(given | notebook, name, is_notebook=True)
        return msgspec.convert(fields, Language)
    except KeyError as error:
        raise ValueError(f"the language file {file} lacks {error}") from None
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"cannot read the language file {file}: {error}") from None


def by_spelling(languages: Iterable[Language]) -> dict[str, Language]:
    return {spelling: each for each in languages for spelling in (each.name, *each.aliases)}


BUILT_IN = {each.name: each for each in map(read_language, sorted(FOLDER.glob("*.toml")))}
LANGUAGES = {name: BUILT_IN[name] for name in ("javascript", "typescript", "python", "bash")}
"""Those that every server has."""
SPELLINGS = by_spelling(BUILT_IN.values())
EXTENSIONS = {
    suffix.lower(): each for each in reversed(BUILT_IN.values()) for suffix in each.suffixes
} | {".py": LANGUAGES["python"]}


def select(listed: str) -> tuple[Language, ...]:
    """The added languages for a list of names, TOML files and `all`. Raises ValueError."""
    found: list[Language] = []
    for word in filter(None, map(str.strip, re.split("[,\n]", listed))):
        if word.endswith(".toml"):
            found.append(read_language(Path(word)))
        elif word.lower() == "all":
            found[:0] = BUILT_IN.values()
        elif word.lower() in SPELLINGS:
            found.insert(0, SPELLINGS[word.lower()])
        else:
            known = ", ".join(BUILT_IN)
            raise ValueError(f"{word} is no language: name all, a .toml file, or some of {known}")
    # An operator's file takes the place of ours for the same name.
    added = {each.name: each for each in found if each != LANGUAGES.get(each.name)}
    spellings = Counter(
        word for it in (LANGUAGES | added).values() for word in {it.name, *it.aliases}
    )
    if shared := [word for word, count in spellings.items() if count > 1]:
        raise ValueError(f"two languages are both called {shared[0]}")
    return tuple(added[name] for name in sorted(added))
