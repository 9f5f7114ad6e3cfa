"""Builds what a sandbox sees: a folder for the native backend, an image for Docker."""

import fcntl
import hashlib
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import certifi
import docker.errors
import msgspec

from app.sandbox import root, toolchain
from app.sandbox.backends.containers import connect
from app.sandbox.languages import Language
from app.sandbox.packages import Packages
from app.sandbox.program import SandboxError
from app.sandbox.syscalls import compile_filter
from app.sandbox.toolchain import RECIPE, UV, WITH_RATTLER, Progress

INSIDE = Path(__file__).parent / "inside"
FONT_CACHE = "fonts"
LIBRARY_FILES = "library-files"
_FOR_ISOLATION = ["bubblewrap", "libseccomp2", "util-linux", "mount", "e2fsprogs", "netbase"]
_STDIO_HOOK = "inside/lines/stdio.c"
_NO_CACHES = shutil.ignore_patterns("__pycache__")


def _hash(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


def _version(packages: Packages) -> str:
    """Changes whenever anything that goes into a runtime does, but for added languages."""
    ours = [INSIDE.with_name(name) for name in ("syscalls.py", "root.py")]
    sources = sorted([*INSIDE.rglob("*"), *RECIPE.iterdir(), *ours])
    contents = [path.read_bytes() for path in sources if path.is_file() and path.suffix != ".pyc"]
    return _hash(packages.digest(), packages.debian, contents)


def _installing(language: Language, packages: Packages) -> dict[str, object]:
    """What recipe/install_language.py needs, with a stamp that changes when any of it does."""
    names = ("name", "debian", "conda", "commands", "activate", "prepare")
    fields = {name: getattr(language, name) for name in names}
    libraries = "$REQUIREMENTS" in language.prepare and packages.digest()
    scripts = [(RECIPE / name).read_bytes() for name in ("conda_forge.py", "install_language.py")]
    return fields | {"stamp": _hash(fields, libraries, scripts)}


def _has_stamp(stamp: Path, value: object) -> bool:
    return stamp.exists() and stamp.read_text() == value


def _missing(home: Path, packages: Packages) -> list[dict[str, object]]:
    wanted = (_installing(each, packages) for each in packages.added)
    return [
        it for it in wanted if not _has_stamp(home / f"toolchains/{it['name']}/stamp", it["stamp"])
    ]


def folder_is_built(home: Path, packages: Packages) -> bool:
    return _has_stamp(home / "version", _version(packages)) and not _missing(home, packages)


@contextmanager
def _building(home: Path, lock_name: str) -> Iterator[None]:
    """One build at a time, whose files the sandboxes' users can read."""
    previous = os.umask(0o022)
    try:
        home.mkdir(parents=True, exist_ok=True)
        with (home / lock_name).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    finally:
        os.umask(previous)


def build_folder(home: Path, packages: Packages, say: Progress, *, for_image: bool = False) -> None:
    """`for_image` keeps the Node of the image's base, even if that is older than 24."""
    with _building(home, "lock"):
        toolchain.debian_install([*_FOR_ISOLATION, *packages.all_debian], say)
        if not _has_stamp(home / "version", _version(packages)):
            _build_folder(home, packages, toolchain.node(home, say, accept_older=for_image), say)
        if missing := _missing(home, packages):
            root.lay_out(home, packages.all_debian)  # For their Debian packages' settings.
            _add_languages(home, missing, say)


def _build_folder(home: Path, packages: Packages, node: Path, say: Progress) -> None:
    if not _has_stamp(home / "packages", packages.digest()):
        say("Installing Python libraries")
        packages.lock_python(home / "requirements.txt")
        toolchain.run(*UV, "venv", "--clear", "-p", toolchain.python(home, say), home / "python")
        options = ("-p", home / "python", "--link-mode=copy")
        toolchain.run(*UV, "pip", "install", *options, "-r", home / "requirements.txt")
        say("Installing JavaScript packages")
        packages.write_npm_project(home)
        toolchain.npm_install(node, home)
        (home / "packages").write_text(packages.digest())
    say("Laying out the sandbox's root")
    _copy_inside(home)
    toolchain.compile_library(home / _STDIO_HOOK, platform.machine())
    toolchain.run("sh", RECIPE / "finish.sh", home, node)
    toolchain.run("chmod", "-R", "a+rX", home / "inside")
    toolchain.run(home / "python/bin/python", "-I", RECIPE / "list_files.py", home / LIBRARY_FILES)
    (home / "seccomp.bpf").write_bytes(compile_filter())
    root.lay_out(home, packages.all_debian)
    (home / "version").write_text(_version(packages))


def _copy_inside(folder: Path) -> None:
    shutil.copytree(INSIDE, folder / "inside", ignore=_NO_CACHES, dirs_exist_ok=True)
    for command in folder.glob("inside/bin/*"):
        command.chmod(0o755)


def _add_languages(home: Path, languages: list[dict[str, object]], say: Progress) -> None:
    with tempfile.NamedTemporaryFile() as file:
        for number, language in enumerate(languages, 1):
            say(f"Installing {language['name']} ({number} of {len(languages)})")
            Path(file.name).write_bytes(msgspec.json.encode(language))
            toolchain.run(*UV, *WITH_RATTLER, RECIPE / "install_language.py", home, file.name)
    shutil.rmtree(home / "toolchains/.cache", ignore_errors=True)


def image_name(packages: Packages) -> str:
    added = [_installing(each, packages) for each in packages.added]
    return f"tollbox-sandbox:{_hash(_version(packages), added)}"


def image_is_built(packages: Packages) -> bool:
    with closing(connect()) as client:
        return bool(client.images.list(image_name(packages)))


def build_image(home: Path, packages: Packages, base: str, say: Progress) -> None:
    if image_is_built(packages):
        return
    with (
        _building(home, "image-lock"),
        closing(connect()) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        cpu = {"amd64": "x64"}.get(architecture := client.version()["Arch"], architecture)
        say("Fetching JavaScript packages")
        node = toolchain.node(home, say, accept_older=True)  # It only runs npm.
        packages.write_npm_project(Path(folder))
        toolchain.npm_install(node, Path(folder), "--os=linux", f"--cpu={cpu}")
        _fill_context(Path(folder), packages)
        machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(architecture, architecture)
        toolchain.compile_library(Path(folder, _STDIO_HOOK), machine)
        say(f"Building the sandbox image on {base}; the first time takes a few minutes")
        arguments = {"BASE": base, "WITH_RATTLER": " ".join(WITH_RATTLER)}
        arguments["DEBIAN_PACKAGES"] = " ".join(packages.all_debian)
        printed = ""
        try:
            for event in client.api.build(
                path=folder,
                tag=image_name(packages),
                buildargs=arguments,
                network_mode="host",
                forcerm=True,
                decode=True,
            ):
                printed = (printed + (line := event.get("stream", "")))[-2000:]
                if line.startswith("Installing "):
                    say(line.strip())
                if "error" in event:
                    raise SandboxError(f"the image did not build: {event['error']}\n{printed}")
        except docker.errors.APIError as error:
            raise SandboxError(f"the image did not build: {error}") from error


def _fill_context(context: Path, packages: Packages) -> None:
    _copy_inside(context)
    shutil.copytree(RECIPE, context / "recipe", ignore=shutil.ignore_patterns("__*", "languages"))
    shutil.copy(RECIPE / "Dockerfile", context)
    packages.lock_python(context / "requirements.txt")
    (context / "languages").mkdir()
    for language in packages.added:
        fields = msgspec.json.encode(_installing(language, packages))
        (context / f"languages/{language.name}.json").write_bytes(fields)
    # Behind a proxy that inspects TLS, the build must trust what this machine trusts.
    shutil.copy(os.environ.get("SSL_CERT_FILE", certifi.where()), context / "authorities.pem")
    toolchain.run("chmod", "-R", "a+rX", context)
