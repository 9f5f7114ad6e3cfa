"""The languages, and how each one's interpreter is started to wait for its program."""

import re

from msgspec import Struct

from app.sandbox.tiers import MIB, Tier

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


class Language(Struct, frozen=True):
    name: str
    aliases: tuple[str, ...]
    main: str
    boot: Boot
    prints_version: str


def _python(name: str, idle_memory: int, preload: str = "") -> Boot:
    environment = (("PYTHONPATH", "{inside}/python"), ("BOX_PRELOAD", preload))
    return Boot(name, ("python", "main.py"), idle_memory, environment)


def _node(name: str, main: str) -> Boot:
    flags = ("--max-old-space-size={heap}", "--require={inside}/node/wait.js")
    # Booted in the working directory, Node would remember that it has no package.json.
    command = ("env", "--chdir=/", "node", *flags, f"/tmp/work/{main}")
    return Boot(name, command, 10 * MIB, (("BOX_WAIT", "1"),))


_NODE_VERSION = "console.log(process.versions.node)"

LANGUAGES = {
    language.name: language
    for language in (
        Language(
            "javascript", ("js", "node"), "main.js", _node("javascript", "main.js"), _NODE_VERSION
        ),
        Language("typescript", ("ts",), "main.ts", _node("typescript", "main.ts"), _NODE_VERSION),
        Language(
            "python",
            ("py", "python3"),
            "main.py",
            _python("python", 6 * MIB),
            "import sys; print(sys.version.split()[0])",
        ),
        Language(
            "bash",
            ("sh",),
            "main.sh",
            Boot("bash", ("sh", "{inside}/wait.sh"), 2 * MIB),
            'echo "${BASH_VERSION%%(*}"',
        ),
    )
}
SPELLINGS = {
    spelling: language
    for language in LANGUAGES.values()
    for spelling in (language.name, *language.aliases)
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
