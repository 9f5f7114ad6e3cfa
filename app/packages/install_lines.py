"""Reads the requirements in the install commands that a program spells out."""

import itertools
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress

from app.packages import manifests
from app.packages.manifests import INDEX_OPTIONS, Files, check_index
from app.packages.requirements import Registry, Requirement, is_path, parse

MAGIC = re.compile(r"^[ \t]*+[!%](.*)", re.MULTILINE)
_MOST_LINES, _LONGEST_LINE = 200, 4096
_MAY_INSTALL = re.compile(r"\b(pip[\d.]*|uv|npm)\b")
_COMMANDS: dict[tuple[str, ...], Registry] = {
    **dict.fromkeys([("pip", "install"), ("uv", "pip", "install"), ("uv", "add")], "pypi"),
    **dict.fromkeys([("npm", "install"), ("npm", "i"), ("npm", "add")], "npm"),
}
_BEFORE_COMMAND = re.compile(
    r"sudo|then|do|else|if|time|timeout|\d+[sm]?|env|[!{]|-[mq]|\w+=.*"
    r"|(.*/)?python[\d.]*|\{sys.executable\}|\$PYTHON"
)
_TAKE_A_VALUE = """
    -c --constraint -e --editable -f --find-links -t --target --prefix --root -p --python --log
    --only-binary --no-binary --timeout --default-timeout --retries --cache-dir --progress-bar
    --root-user-action --upgrade-strategy --trusted-host --platform --python-version --group --extra
    --script --optional --loglevel --omit --include --cache -w --workspace --tag -C
    --config-settings --report
""".split()  # noqa: SIM905
_STRING = r"""(?:"[^"\n]*+"|'[^'\n]*+'|`[^`]{0,4096}+`)"""
_CALL = re.compile(
    r"\b(?:system|[Pp]open|run|call|check_call|check_output|getoutput|(?:exec|execFile|spawn)(?:Sync)?)"
    rf"\(\s*+(?:f?({_STRING})\s*+(\+?),?\s*+)?(?:\[((?:{_STRING}|[^]'\"`]){{0,500}}+)\])?"
)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*+\\?["']?([A-Za-z_]\w*)""")
_ECHO = re.compile(
    r"""\s*+(?:echo|printf) (?:-e )?(["']?)(?P<text>[^"']{1,1000}?)\1"""
    r""" *+>(?P<adds>>?) *+(?:\./)?(?P<path>[\w/-]++\.txt).*"""
)
_ELEMENT = re.compile(rf"\s*+((?:{_STRING}|\([^()]*+\)|[^,])++),?")


def split_here_documents(script: str) -> tuple[str, dict[str, bytes]]:
    """A shell script without its here-documents, and those that it writes to a file, by path."""
    commands, written, lines = [], {}, iter(script.split("\n"))
    for line in lines:
        commands.append(line)
        if "<<" in line and "((" not in line and (found := _HERE_DOCUMENT.search(line)):
            body = itertools.takewhile(lambda each, end=found[1]: each.strip() != end, lines)  # type: ignore[misc]
            target = re.search(r""">\s*+["']?(?:\./)?([\w./-]+)""", line)
            written[target[1] if target else ""] = "\n".join(body).encode()
        elif ">" in line and (found := _ECHO.fullmatch(line)):
            text = found["text"].replace("\\n", "\n").encode() + b"\n"
            written[found["path"]] = written.get(found["path"], b"") * bool(found["adds"]) + text
    return "\n".join(commands), written


def in_calls(code: str) -> Iterator[str]:
    """The commands that Python or JavaScript gives to a subprocess, as a string or a list."""
    for call in itertools.islice(_CALL.finditer(code), 10 * _MOST_LINES):
        first, is_joined, listed = call.groups("")
        # What the program works out stands as a variable, which is left to the command.
        words = [
            each[1:-1] if re.fullmatch(_STRING, each) else "$PYTHON"
            for each in (element.strip().removeprefix("f") for element in _ELEMENT.findall(listed))
        ]
        yield f"{first[1:-1]}{'$_' if is_joined else ''} {shlex.join(words)}"


def commands(lines: Iterable[str]) -> Iterator[list[str]]:
    """The words of each simple command that may be an install, from its program's name on."""
    likely = (line for line in lines if _MAY_INSTALL.search(line[:_LONGEST_LINE]))
    for line in itertools.islice(likely, _MOST_LINES):
        unredirected = re.sub(r"\s(?:[\d&]?>[>&]?|<)\s?[^\s;&|)]*", " ", line[:_LONGEST_LINE])
        reader = shlex.shlex(unredirected, posix=True, punctuation_chars=";&|()")
        reader.whitespace_split = True
        with suppress(ValueError):  # A quotation that goes on in the next line.
            for is_command, group in itertools.groupby(
                list(reader), lambda it: bool(it.strip(";&|()"))
            ):
                words = list(itertools.dropwhile(_BEFORE_COMMAND.fullmatch, group))
                if is_command and words:
                    yield [words[0].rpartition("/")[2].rstrip("0123456789."), *words[1:]]


def required_by(words: list[str], files: Files, read: set[str]) -> Iterator[Requirement]:
    """Raises InvalidError. Paths and variables are left to the command itself."""
    plain = tuple(word for word in words if not word.startswith("-"))
    if plain[:2] == ("uv", "run"):
        for option, value in itertools.pairwise(
            " ".join(words).replace("--with=", "--with ").split()
        ):
            if option == "--with" and "$" not in value:
                yield from (parse(each, "pypi", "uv run") for each in re.split(r",(?=\w)", value))
    for start, registry in _COMMANDS.items():
        if plain[: len(start)] == start and "--no-index" not in words:
            rest = iter(words[words.index(start[-1]) + 1 :])
            yield from _in_arguments(rest, registry, " ".join(start), files, read)


def _in_arguments(
    words: Iterator[str], registry: Registry, where: str, files: Files, read: set[str]
) -> Iterator[Requirement]:
    is_bare = True
    for word in words:
        option, _, value = word.partition("=")
        if re.fullmatch(r"-[qUv]*r|--requirements?", option):
            path = (value or next(words, "")).removeprefix("./")
            yield from manifests.in_requirements(files, path, read) if path in files else ()
        elif option in INDEX_OPTIONS:
            check_index(value or next(words, ""), where)
        elif word in _TAKE_A_VALUE and not (registry == "npm" and word in ("-f", "-p")):
            next(words, "")
        elif not word.startswith("-"):
            is_bare = False
            if not (is_path(word) or re.search("[${`]|%s", word)):
                yield parse(word, registry, where)
    if is_bare and registry == "npm" and (found := manifests.topmost(files, manifests.PACKAGE)):
        yield from manifests.in_package(files, found, read)
