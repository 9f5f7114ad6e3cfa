"""What a program needs, from all the places where it may say so."""

import itertools
import re
from collections.abc import Iterator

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
_CONDITIONAL_LINE = re.compile(r"^(?:[ \t]|try\b|if\b).*", re.MULTILINE)
_SCRIPTS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")


class Needs(Struct, frozen=True):
    required: frozenset[Requirement] = frozenset()
    optional: frozenset[Requirement] = frozenset()
    """Imports that may never be reached. The program runs even if they cannot be had."""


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

    code = _COMMENT_LINE.sub("", code)
    is_python = program.language.boot.is_python
    certain = _CONDITIONAL_LINE.sub("", imports.without_long_strings(code) if is_python else code)
    required = declared | implied(_imported(program, certain))
    return Needs(required, implied(_imported_anywhere(program, code)) - required)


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


def _declared(program: Program, code: str) -> Iterator[Requirement]:
    language, files, usual = program.language, program.files, own_registry(program.language)
    yield from (parse(each, usual, "packages") for each in program.packages)
    is_shell = language.name == "bash"
    if usual == "pypi":
        yield from manifests.in_header(code)
        if path := manifests.topmost(files, manifests.REQUIREMENTS):
            yield from manifests.in_requirements(files, path)
    if (usual == "npm" or is_shell) and (path := manifests.topmost(files, manifests.PACKAGE)):
        yield from manifests.in_package(files, path)
    code = code.replace("\\\n", " ")
    if is_shell:
        script, written = install_lines.split_here_documents(code)
        lines, files = script.split("\n"), written | files
    elif usual:
        code = imports.without_long_strings(code) if usual == "pypi" else code
        code = _COMMENT_LINE.sub("", code)
        lines = [*install_lines.MAGIC.findall(code), *install_lines.in_calls(code)]
    for words in install_lines.commands(lines if usual else ()):
        yield from install_lines.required_by(words, files)


def as_script(code: str) -> str:
    """Python, with a notebook's install lines, which a script cannot have, made into comments."""
    if "!" not in code and "%" not in code:
        return code
    plain, lines = imports.without_long_strings(code).split("\n"), code.split("\n")
    for number, line in enumerate(plain):
        if re.match(r"[ \t]*+[!%]\s?(?:\S+ -m )?(?:pip[\d.]*|uv|npm) ", line):
            lines[number] = re.sub("[!%]", "pass  # ", lines[number], count=1)
    return "\n".join(lines)
