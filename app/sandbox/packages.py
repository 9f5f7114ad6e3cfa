"""What a runtime holds: libraries, tools and languages, and the versions that are locked."""

import hashlib
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from app.sandbox import toolchain
from app.sandbox.languages import LANGUAGES, Language, Languages
from app.sandbox.program import SandboxError
from app.sandbox.toolchain import RECIPE, UV

PYTHON_LOCK, NPM_LOCK = "python.lock", "package-lock.json"
_NPM_NAME = re.compile(r"(.[^@]*)@?(.*)")
_PYTHON_NAME = re.compile(r"([^\s\[<>=!~@;]*)(.*)", re.DOTALL)


class Packages(Struct, frozen=True, forbid_unknown_fields=True):
    python: list[str] = []
    npm: list[str] = []
    debian: list[str] = []
    added: tuple[Language, ...] = ()
    """The languages beside the four that every runtime has."""

    @classmethod
    def read(cls, file: Path | None) -> "Packages":
        """Our lists, with what an operator's `file` adds."""
        ours, theirs = cls._decode(RECIPE / "packages.toml"), cls._decode(file) if file else cls()
        return cls(
            _merged(ours.python, theirs.python, _PYTHON_NAME),
            _merged(ours.npm, theirs.npm, _NPM_NAME),
            list(dict.fromkeys([*ours.debian, *theirs.debian])),
        )

    @classmethod
    def _decode(cls, file: Path) -> "Packages":
        try:
            return msgspec.toml.decode(file.read_text("utf-8-sig"), type=cls)
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            raise SandboxError(f"cannot read the package list {file}: {error}") from error

    @property
    def languages(self) -> Languages:
        return LANGUAGES | {each.name: each for each in self.added}

    @property
    def all_debian(self) -> list[str]:
        return [*self.debian, *(name for each in self.added for name in each.debian)]

    def digest(self) -> str:
        """Changes when the Python or JavaScript libraries do."""
        locks = [(RECIPE / name).read_bytes() for name in (PYTHON_LOCK, NPM_LOCK)]
        return hashlib.sha256(msgspec.json.encode((self.python, self.npm, locks))).hexdigest()[:16]

    def with_versions(self) -> dict[str, list[str]]:
        """Each list as "name version", with the operator's version or else the locked one."""
        pins = dict(re.findall(r"^(\S+)==(\S+)", (RECIPE / PYTHON_LOCK).read_text(), re.M)[::-1])
        tree = json.loads((RECIPE / NPM_LOCK).read_bytes())["packages"]

        def npm(name: str, wanted: str) -> str:
            locked = tree.get(f"node_modules/{name}", {}).get("version", "")
            return f"{name} {locked if f'{locked}.'.startswith(f'{wanted}.') else wanted or locked}"

        python = (f"{each.replace('==', ' ')} {pins.get(each, '')}" for each in self.python)
        return {
            "python": list(map(str.strip, python)),
            "npm": [npm(*each).strip() for each in _by_name(self.npm).items()],
            "debian": self.debian,
        }

    def installed(self) -> dict[str, dict[str, str]]:
        """By registry, the version of each package that can be imported; "" if it is not known."""
        system = {"sys_platform": "linux", "os_name": "posix", "python_full_version": "3.11.2"}
        lines = (*(RECIPE / PYTHON_LOCK).read_text().splitlines(), *self.python)
        python: dict[str, str] = {}
        for line in lines:
            with suppress(InvalidRequirement):
                it = Requirement(line)
                if not it.marker or it.marker.evaluate(system):
                    pinned = next((s.version for s in it.specifier if s.operator == "=="), "")
                    name = canonicalize_name(it.name)
                    python[name] = (
                        ("" if "*" in pinned else pinned) if it.specifier else python.get(name, "")
                    )
        listed = (each.partition(" ") for each in self.with_versions()["npm"])
        npm = {name: it if re.fullmatch(r"\d+\.\d+\.\d+", it) else "" for name, _, it in listed}
        return {"pypi": python, "npm": npm}

    def lock_python(self, lock: Path, *options: str) -> None:
        """Writes every Python library's version: the locked one, wherever that fits the list."""
        if lock != RECIPE / PYTHON_LOCK:
            shutil.copyfile(RECIPE / PYTHON_LOCK, lock)
        form = ("--universal", "--python-version=3.11", "--no-annotate", "--no-header")
        wanted = "\n".join(self.python)
        toolchain.run(*UV, "pip", "compile", "-", *form, *options, "-o", lock, stdin=wanted)

    def write_npm_project(self, folder: Path) -> None:
        """For `npm install`, which keeps a locked version wherever that fits the list."""
        wanted = {name: v or "*" for name, v in _by_name(self.npm).items()}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.json").write_text(json.dumps({"name": "box", "dependencies": wanted}))
        shutil.copyfile(RECIPE / NPM_LOCK, folder / NPM_LOCK)


def _merged(ours: list[str], theirs: list[str], form: re.Pattern[str]) -> list[str]:
    """An entry of `theirs` replaces ours for the same package if it says more than the name."""

    def parts(spec: str) -> tuple[str, str]:
        found = form.fullmatch(spec.strip())
        return (re.sub(r"[-_.]+", "-", found[1].lower()), found[2]) if found else (spec, "")

    names = {parts(spec)[0] for spec in ours}
    versioned = {name: spec for spec in theirs for name, more in [parts(spec)] if more}
    kept = [versioned.get(parts(spec)[0], spec) for spec in ours]
    return kept + [spec for spec in theirs if parts(spec)[0] not in names]


def _by_name(specs: list[str]) -> dict[str, str]:
    return {found[1]: found[2] for found in map(_NPM_NAME.match, specs) if found}
