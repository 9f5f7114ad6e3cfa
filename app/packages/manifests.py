"""Reads the requirements in a PEP 723 header, a requirements.txt and a package.json."""

import codecs
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping
from itertools import islice

import msgspec
from msgspec import Struct

from app.packages.requirements import Requirement, is_path, parse, refusal
from app.units import MIB
from tollbox.contract.errors import InvalidError

REQUIREMENTS, PACKAGE = "requirements.txt", "package.json"
OTHER_INDEX = "but packages come only from PyPI and npm"
INDEX_OPTIONS = (
    "-i",
    "--index-url",
    "--extra-index-url",
    "--index",
    "--default-index",
    "--registry",
)
_OWN_INDEX = re.compile(r"https://(pypi\.org/simple|registry\.npmjs\.org)/?")
_LARGEST, _MOST_FILES, _MOST_LINES, _LONGEST_HEADER = MIB, 20, 2000, 1000
_LINE = re.compile(r"^[ \t]*+([^#\s].*)", re.MULTILINE)
_HEADER = re.compile(r"^# /// script[ \t]*\n((?:#.*\n)*+)", re.MULTILINE)

Files = Mapping[str, bytes]


class _Package(Struct, rename="camel"):
    dependencies: dict[str, str] = {}
    dev_dependencies: dict[str, str] = {}


def check_index(url: str, where: str) -> None:
    if not _OWN_INDEX.fullmatch(url):
        raise refusal(where, url, OTHER_INDEX)


def in_header(code: str) -> list[Requirement]:
    if not (found := _HEADER.search(f"{code}\n")):
        return []
    lines = [line.rstrip() for line in found[1].split("\n", _LONGEST_HEADER)[:-1]]
    if "# ///" not in lines:  # PEP 723 has an unclosed block ignored.
        return []
    where, text = "The script's header", "\n".join(it[1:] for it in lines[: lines.index("# ///")])
    try:
        header = tomllib.loads(text[: 2**16])
        listed = msgspec.convert(header.get("dependencies", []), list[str])
        own = msgspec.convert(header.get("tool", {}), dict[str, dict[str, object]]).get("uv", {})
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidError("invalid_package", f"{where} cannot be read: {error}.") from None
    for name in own.keys() & {"index", "index-url", "extra-index-url", "sources"}:
        raise refusal(where, f"tool.uv.{name}", OTHER_INDEX)
    return [parse(each, "pypi", where) for each in listed]


def topmost(files: Files, name: str) -> str | None:
    """The path of the project's own file of that name, in any letter case."""
    paths = (path for path in files if posixpath.basename(path).lower() == name)
    own = (path for path in paths if "node_modules" not in path.split("/"))
    return min(own, key=lambda path: (path.count("/"), path), default=None)


def is_at_root(files: Files, path: str) -> bool:
    """Also if all the files are in one folder, and it is there."""
    folder = posixpath.dirname(path)
    return not folder or all(each.startswith(f"{folder}/") for each in files)


def _text(files: Files, path: str) -> str:
    if len(content := files[path]) > _LARGEST:
        raise InvalidError("invalid_package", f"{path} may be at most {_LARGEST // MIB} MiB.")
    # PowerShell saves `pip freeze >requirements.txt` as UTF-16.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace").replace("\r\n", "\n")


def _is_uploaded(files: Files, beside: str, target: str) -> bool:
    path = posixpath.normpath(posixpath.join(posixpath.dirname(beside), target.partition("[")[0]))
    return path == "." or any(f"{each}/".startswith(f"{path}/") for each in files)


def _is_new(path: str, read: set[str]) -> bool:
    if path in read:
        return False
    if len(read) == _MOST_FILES:
        raise InvalidError(
            "invalid_package", f"A program may have {_MOST_FILES} lists of packages."
        )
    read.add(path)
    return True


def in_requirements(files: Files, first: str, read: set[str]) -> Iterator[Requirement]:
    """It follows `-r`, but not to the paths that were `read` before. What names an uploaded file
    is left to the program."""
    paths = [first]
    for path in (each for each in paths if _is_new(each, read)):
        if len(lines := _LINE.findall(_text(files, path).replace("\\\n", " "))) > _MOST_LINES:
            raise InvalidError("invalid_package", f"{path} may have at most {_MOST_LINES} lines.")
        for whole in lines:
            line = re.split(r"(?:^|\s)(?:#|--hash)", whole, maxsplit=1)[0].strip()
            line = re.sub(r"^-r(?=[\w./])", "-r ", line)
            option, value = (
                re.split(r"[\s=]+|$", line, maxsplit=1) if line[:1] == "-" else ("", line)
            )
            if option in ("-r", "--requirement"):
                named = posixpath.normpath(posixpath.join(posixpath.dirname(path), value))
                if named not in files:
                    raise refusal(path, line, "but that was not uploaded")
                paths.append(named)
            elif option in INDEX_OPTIONS:
                check_index(value, path)
            elif (
                value
                and "$" not in value
                and option in ("", "-e", "--editable", "-f", "--find-links")
            ):
                is_own = is_path(value) and _is_uploaded(files, path, value)
                yield from () if is_own else [parse(line, "pypi", path)]


def in_package(files: Files, path: str, read: set[str]) -> Iterator[Requirement]:
    if not _is_new(path, read):
        return
    try:
        package = msgspec.json.decode(_text(files, path), type=_Package)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidError("invalid_package", f"{path} cannot be read: {error}.") from None
    for name, versions in islice(
        (package.dev_dependencies | package.dependencies).items(), _MOST_LINES
    ):
        vendored = posixpath.join(posixpath.dirname(path), "node_modules", name, PACKAGE)
        is_own = versions.startswith(("file:", ".")) and _is_uploaded(
            files, path, versions.removeprefix("file:")
        )
        if not (is_own or versions.startswith("workspace:") or vendored in files):
            yield parse(f"npm:{name}@{versions}", "npm", path)
