"""A requirement: a package's name, and perhaps its versions. Never a URL or a path."""

import re
from typing import Literal

from msgspec import Struct
from packaging import requirements as pep508
from packaging.utils import canonicalize_name

from app.sandbox.languages import Language
from tollbox.contract.errors import InvalidError

Registry = Literal["pypi", "npm"]
LONGEST = 200
NPM_NAME = r"(?:@[A-Za-z0-9][\w.~-]*/)?[A-Za-z0-9][\w.~-]*"
_NPM = re.compile(rf"({NPM_NAME})(?:@((?!\.)[\w.*^~<>=| +-]*))?", re.ASCII)
# An installer takes a name with such an ending for a file.
_ARCHIVE = re.compile(r"\.(whl|zip|tgz|tbz|txz|tar(\.\w+)?)$", re.IGNORECASE)


class Requirement(Struct, frozen=True, order=True):
    registry: Registry
    name: str
    detail: str = ""
    """Its versions and, for PyPI, its extras and markers."""

    def __str__(self) -> str:
        return self.name + (
            f"@{self.detail}" if self.detail and self.registry == "npm" else self.detail
        )

    def is_met_by(self, version: str) -> bool:
        """False where that takes an installer to tell. `version` is "" if it is not known."""
        if not (self.detail and version):
            return not self.detail
        if self.registry == "pypi":
            asked = pep508.Requirement(str(self))
            return not asked.extras and asked.specifier.contains(version)
        if least := re.fullmatch(r"\^([1-9]\d*)\.(\d+)\.(\d+)", self.detail):
            asked_for = [int(each) for each in least.groups()]
            found = [int(each) for each in re.findall(r"\d+", version)[:3]]
            return found[0] == asked_for[0] and found >= asked_for
        return f"{version}.".startswith(f"{self.detail}.")


def own_registry(language: Language) -> Registry | None:
    if language.is_node:
        return "npm"
    return "pypi" if language.boot.is_python or language.name == "bash" else None


def is_path(text: str) -> bool:
    is_scoped = text.startswith("@")
    return ":" not in text and bool(
        text.startswith((".", "~")) or ("/" in text and not is_scoped) or _ARCHIVE.search(text)
    )


def refusal(where: str, text: str, fault: str) -> InvalidError:
    return InvalidError("invalid_package", f"{where} has {_shown(text)!r}, {fault}.")


def _shown(text: str) -> str:
    return re.sub(r"//[^/@\s]*@", "//", text[: 2 * LONGEST])[:80]  # A URL may hold a password.


def parse(text: str, usual: Registry | None, where: str) -> Requirement:
    """`usual` is the registry of a bare name. Raises InvalidError, which names `where`."""
    prefix, _, rest = (text := text.strip("\ufeff \t\r\n")).partition(":")
    named: dict[str, Registry] = {"pypi": "pypi", "npm": "npm"}
    registry, spec = (named[prefix.lower()], rest) if prefix.lower() in named else (usual, text)
    if registry is None:
        raise refusal(where, text, "but this language has no registry: write pypi: or npm: first")
    is_plain = len(spec) <= LONGEST and spec.isascii() and spec.isprintable()
    found = is_plain and (_npm if registry == "npm" else _pypi)(spec.strip())
    if not found or _ARCHIVE.search(found.name) or _ARCHIVE.search(found.detail):
        example = "viem@2" if registry == "npm" else "web3==7.*"
        raise refusal(where, text, f"but only a name and versions are taken, such as {example}")
    return found


def _npm(spec: str) -> Requirement | None:
    if not (found := _NPM.fullmatch(spec)):
        return None
    versions = (found[2] or "").strip()
    return Requirement("npm", found[1], "" if versions in ("*", "latest") else versions)


def _pypi(spec: str) -> Requirement | None:
    try:
        found = pep508.Requirement(spec)
    except pep508.InvalidRequirement:
        return None
    name, detail = canonicalize_name(found.name), str(found).removeprefix(found.name)
    return None if found.url or _ARCHIVE.search(found.name) else Requirement("pypi", name, detail)
