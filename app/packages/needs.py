"""What a program needs, from all the places where it may say so."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from app.packages import imports, install_lines, manifests
from app.packages.requirements import Requirement, own_registry, parse
from app.sandbox.program import Program, without_fence
from tollbox.contract.errors import InvalidError

MOST = 200
_SEARCHED = 2**16
"""Of each uploaded file."""
_MAY_NEED = re.compile(r"import|require|pip|npm|uv |# ///")
_COMMENT_LINE = re.compile(r"^[ \t]*+(?:#|//|/?\*).*", re.MULTILINE)
_ADVICE = re.compile(r"^[ \t]*+(?:#|//).{0,40}?\b((?:pip3?|uv|npm) .*)", re.MULTILINE)
_CONDITIONAL_LINE = re.compile(r"^(?:[ \t]|(?:try|if|grep|rg|sed)\b).*", re.MULTILINE)
_TRY = re.compile(r"\btry\b")
_SCRIPTS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")


class Needs(Struct, frozen=True):
    required: frozenset[Requirement] = frozenset()
    optional: frozenset[Requirement] = frozenset()
    """Imports that may never be reached. The program runs even if they cannot be had."""
    has_try: bool = False
    """Whether it may do without those, so that an outage is no reason to refuse it."""


def needs_of(program: Program) -> Needs:
    """Raises InvalidError."""
    if not (program.packages or program.files or _MAY_NEED.search(program.code)):
        return Needs()
    code = without_fence(program.code)
    declared = frozenset(itertools.islice(_declared(program, code), 10 * MOST))
    if len(declared) > MOST:
        raise InvalidError("invalid_package", f"A program may declare at most {MOST} packages.")
    own = {
        part.partition(".")[0]
        for path in program.files
        if path.endswith(".py")
        for part in path.split("/")
    }
    vendored = {path.rpartition("node_modules/")[2] for path in program.files}

    def implied(found: Iterator[tuple[str, Requirement]]) -> frozenset[Requirement]:
        return frozenset(
            it
            for module, it in set(found)
            if not (
                module in own if it.registry == "pypi" else f"{module}/package.json" in vendored
            )
            and not any(_provides(each, module, it) for each in declared)
        )

    advised, code = list(_in_comments(code)), _COMMENT_LINE.sub("", code)
    is_python = program.language.boot.is_python
    certain = imports.without_short_texts(imports.without_long_strings(code)) if is_python else code
    certain = _CONDITIONAL_LINE.sub("", certain)
    code = imports.without_short_texts(code) if is_python else code
    required = declared | implied(_imported(program, certain))
    optional = implied(_imported_anywhere(program, code))
    optional |= implied(imports.beyond_the_table(code, advised)) if advised else set()
    with suppress(InvalidError):  # A list that lies deeper may be mere data.
        optional |= set(itertools.islice(_listed(program, set(), at_root=False), MOST))
    return Needs(required, optional - required, bool(_TRY.search(code)))


def _in_comments(code: str) -> Iterator[Requirement]:
    """What comments such as `# pip install x` tell the reader to install."""
    for words in install_lines.commands(_ADVICE.findall(code)):
        with suppress(InvalidError):
            yield from itertools.islice(install_lines.required_by(words, {}, set()), MOST)


def _provides(declared: Requirement, module: str, usual: Requirement) -> bool:
    """As psycopg2 does, for which the table has psycopg2-binary."""
    if declared.registry != usual.registry:
        return False
    variants = (module.lower(), re.sub("-(binary|headless|cpu)$", "", usual.name))
    return declared.name in (usual.name, *(variants if usual.registry == "pypi" else ()))


def _imported(program: Program, code: str) -> Iterator[tuple[str, Requirement]]:
    language = program.language
    if language.boot.is_python or language.name == "bash":
        yield from imports.in_python(code)
    if language.is_node or language.name == "bash":
        yield from imports.in_javascript(code)


def _imported_anywhere(program: Program, code: str) -> Iterator[tuple[str, Requirement]]:
    yield from _imported(program, code)
    for path, content in program.files.items():
        if path.endswith((".py", *_SCRIPTS)) and "node_modules/" not in path:
            yield from _imported(program, content[:_SEARCHED].decode(errors="replace"))


def _listed(program: Program, read: set[str], *, at_root: bool) -> Iterator[Requirement]:
    files, usual = program.files, own_registry(program.language)
    for name, reader, applies in (
        (manifests.REQUIREMENTS, manifests.in_requirements, usual == "pypi"),
        (
            manifests.PACKAGE,
            manifests.in_package,
            usual == "npm" or program.language.name == "bash",
        ),
    ):
        path = manifests.topmost(files, name)
        if applies and path and manifests.is_at_root(files, path) == at_root:
            yield from reader(files, path, read)


def _declared(program: Program, code: str) -> Iterator[Requirement]:
    language, files, usual = program.language, program.files, own_registry(program.language)
    yield from (parse(each, usual, "packages") for each in program.packages)
    is_shell = language.name == "bash"
    if usual == "pypi":
        yield from manifests.in_header(code)
    read: set[str] = set()
    yield from _listed(program, read, at_root=True)
    code = code.replace("\\\n", " ")
    if is_shell:
        script, written = install_lines.split_here_documents(code)
        lines, files = script.split("\n"), written | files
    elif usual:
        code = imports.without_long_strings(code) if usual == "pypi" else code
        code = _COMMENT_LINE.sub("", code)
        lines = [*install_lines.MAGIC.findall(code), *install_lines.in_calls(code)]
    for words in install_lines.commands(lines if usual else ()):
        yield from install_lines.required_by(words, files, read)
        for path in set(words) & set(files) - read if words[:2] == ["uv", "run"] else ():
            read.add(path)
            yield from manifests.in_header(files[path][:_SEARCHED].decode(errors="replace"))


def as_script(code: str) -> str:
    """Python, with a notebook's install lines, which a script cannot have, made into comments."""
    if "!" not in code and "%" not in code:
        return code
    plain, lines = imports.without_long_strings(code).split("\n"), code.split("\n")
    goes_on = False
    for number, line in enumerate(plain):
        if goes_on:
            lines[number] = f"# {lines[number]}"
        elif re.match(r"[ \t]*+[!%]\s?(?:\S+ -m )?(?:pip[\d.]*|uv|npm) ", line):
            lines[number] = re.sub("[!%]", "pass  # ", lines[number], count=1)
        else:
            continue
        goes_on = line.rstrip("\r").endswith("\\")
    return "\n".join(lines)
