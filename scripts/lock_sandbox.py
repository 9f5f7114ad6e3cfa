"""Writes the lock files of the sandbox's libraries: lock_sandbox.py [--upgrade]"""

import shutil
import sys
import tempfile
from pathlib import Path

from app.sandbox import toolchain
from app.sandbox.packages import NPM_LOCK, PYTHON_LOCK, Packages
from app.settings import read_settings

packages = Packages.read(None)
packages.lock_python(toolchain.RECIPE / PYTHON_LOCK, *sys.argv[1:])
with tempfile.TemporaryDirectory() as folder:
    packages.write_npm_project(Path(folder))
    if "--upgrade" in sys.argv:
        Path(folder, NPM_LOCK).unlink()
    node = toolchain.node(read_settings().runtime_dir, print, accept_older=True)
    options = ("--save", "--package-lock-only", "--omit-lockfile-registry-resolved")
    toolchain.npm_install(node, Path(folder), *options)
    shutil.copyfile(Path(folder, NPM_LOCK), toolchain.RECIPE / NPM_LOCK)
