"""With no network, an install succeeds if its packages are there: offline.py npm|uv ARGUMENT..."""

import json
import os
import re
import sys

NODE_MODULES = ("node_modules", "/tmp/node_modules", "/node_modules")
UV = os.path.join(os.path.dirname(__file__), "../python/bin/uv")
UV_OPTIONS_WITH_VALUE = ("--with", "--with-requirements", "--python", "-p", "--group", "--extra")


def read_json(path: str) -> dict[str, dict[str, str]]:
    with open(path, encoding="utf-8-sig") as file:
        return dict(json.load(file))


def has_npm_package(requirement: str) -> bool:
    name, _, version = requirement[1:].partition("@")
    major = re.match(r"[~^=v]*(\d+)[\w.-]*$", version)
    for folder in NODE_MODULES:
        if os.path.isfile(path := f"{folder}/{requirement[0]}{name}/package.json"):
            return not major or str(read_json(path).get("version")).startswith(f"{major[1]}.")
    return False


def npm(*arguments: str) -> None:
    """Exits with 1 if the real npm must run."""
    words = list(arguments)
    if "--prefix" in words[:-1]:
        _, folder = words.pop(at := words.index("--prefix")), words.pop(at)
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
    command, *wanted = [word for word in words if not word.startswith("-")] or [""]
    if command not in ("install", "i", "add", "ci"):
        sys.exit(1)
    if not wanted and os.path.isfile("package.json"):
        project = read_json("package.json")
        listed = project.get("dependencies", {}) | project.get("devDependencies", {})
        wanted = [f"{name}@{version}" for name, version in listed.items()]
    if not all(map(has_npm_package, wanted)):
        sys.exit(1)
    if not os.path.lexists("node_modules") and os.access(".", os.W_OK):
        os.mkdir("node_modules")  # Not one link, since tools keep their caches in it.
        source = next(filter(os.path.isdir, NODE_MODULES[1:]))
        for name in os.listdir(source):
            os.symlink(f"{source}/{name}", f"node_modules/{name}")
    print("up to date")


def uv(*arguments: str) -> None:
    """uv would look only at a virtual environment of its own, so pip and python stand in."""
    words = list(arguments[1:] if arguments[:2] == ("pip", "install") else arguments)
    command = words.pop(0) if words else ""
    if command == "run":
        while words and words[0].startswith("-") and words[0] not in ("-", "-m"):
            del words[: 2 if words[0] in UV_OPTIONS_WITH_VALUE else 1]
        is_script = not words or words[0].endswith(".py") or words[0] in ("-", "-m")
        words = ["python", *words] if is_script else words
    elif command in ("add", "install"):
        for option in set(UV_OPTIONS_WITH_VALUE) & set(words):
            del words[(at := words.index(option)) : at + 2]
        kept = [word for word in words if word not in ("--system", "--dev", "--no-cache")]
        words = [sys.executable, "-m", "pip", "install", *kept]
    else:
        words = [UV, *arguments]
    os.execvp(words[0], words)


{"npm": npm, "uv": uv}[sys.argv[1]](*sys.argv[2:])
