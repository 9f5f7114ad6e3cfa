"""The languages, and how each one's interpreter is started to wait for its program."""

import re
from pathlib import PurePosixPath

from msgspec import Struct

from app.sandbox.tiers import Tier
from app.units import MIB

# V8 sizes its heap from the host's memory, and would collect too lazily for a tier.
NODE_HEAP_SHARE = 0.8


def node_heap_mib(tier: Tier) -> int:
    return int(tier.memory * NODE_HEAP_SHARE) // MIB


class Boot(Struct, frozen=True):
    """A command that boots an interpreter; `{inside}` and `{heap}` are filled in per sandbox."""

    name: str
    command: tuple[str, ...]
    idle_memory: int
    environment: tuple[tuple[str, str], ...] = ()
    main: str = "main.py"
    """The file that it writes the program to."""


class Language(Struct, frozen=True):
    name: str
    aliases: tuple[str, ...]
    main: str
    boot: Boot
    prints_version: str
    """A program that prints the version, which is also health's canary."""
    interpreter: tuple[str, ...] = ()
    """Runs a file that is already on disk, as in a workspace. It has Boot's blanks."""
    short_name: str = ""
    """What a workspace's answer calls it, if not `name`."""
    extensions: tuple[str, ...] = ()
    """Of its files, beside that of `main`."""
    version_of: str = ""
    """What the version belongs to, if not to the language."""


def cold_boot(name: str, main: str, *interpreter: str) -> Boot:
    """For a language with no warm-up: the sandbox waits booted, and then starts the interpreter."""
    return Boot(name, ("sh", "{inside}/wait.sh", main, *interpreter), 2 * MIB, main=main)


def _python(name: str, idle_memory: int, preload: str = "") -> Boot:
    environment = (("PYTHONPATH", "{inside}/python"), ("BOX_PRELOAD", preload))
    return Boot(name, ("python", "main.py"), idle_memory, environment)


def _on_node(name: str, aliases: tuple[str, ...], main: str, *extensions: str) -> Language:
    heap, wait = "--max-old-space-size={heap}", "--require={inside}/node/wait.js"
    waiting = ("sh", "{inside}/node/boot.sh", heap, wait, f"/tmp/work/{main}")
    return Language(
        name,
        aliases,
        main,
        Boot(name, waiting, 10 * MIB, (("BOX_WAIT", "1"),), main),
        "console.log(process.versions.node)",
        interpreter=("node", heap, "--require={inside}/node/preload.js"),
        short_name=aliases[0],
        extensions=extensions,
        version_of="Node.js",
    )


# The one table of languages. Schemas, health, the documents, workspaces and `tollbox run` read it.
LANGUAGES = {
    language.name: language
    for language in (
        _on_node("javascript", ("js", "node"), "main.js", ".mjs", ".cjs"),
        _on_node("typescript", ("ts",), "main.ts", ".mts"),
        Language(
            "python",
            ("py", "python3"),
            "main.py",
            _python("python", 6 * MIB),
            "import sys; print(sys.version.split()[0])",
            interpreter=("python",),
            short_name="py",
        ),
        Language(
            "bash",
            ("sh", "shell"),
            "main.sh",
            cold_boot("bash", "main.sh", "bash"),
            'echo "${BASH_VERSION%%(*}"',
            interpreter=("bash",),
            short_name="shell",
        ),
    )
}
SPELLINGS = {
    spelling: language
    for language in LANGUAGES.values()
    for spelling in (language.name, *language.aliases)
}
EXTENSIONS = {
    extension: language
    for language in LANGUAGES.values()
    for extension in (PurePosixPath(language.main).suffix, *language.extensions)
}

PANDAS = _python("python+pandas", 56 * MIB, preload="pandas")
_PANDAS_IMPORT = re.compile(r"^(?:import (?:[\w. ]{1,40}, ?){0,20}|from )pandas\b", re.MULTILINE)
_PREPARES_IMPORT = re.compile(r"environ|putenv|sys\.(?:path|modules|meta_path)")


def imports_pandas(code: str) -> bool:
    """Whether an unindented line near the top imports pandas, with nothing set up for it first."""
    found = _PANDAS_IMPORT.search(code, 0, 16_384)
    if found is None:
        return False
    before = code[: found.start()]
    in_string = before.count('"""') % 2 or before.count("'''") % 2
    return not in_string and not _PREPARES_IMPORT.search(before)
