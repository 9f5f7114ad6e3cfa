"""Installs languages into a runtime, for both backends: install_language.py RUNTIME JSON_FILE...

`uv run` starts this. Each file has a language's fields, and the stamp to leave when it is done.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

RECIPE = Path(__file__).parent
# What conda-forge's packages bring and no program needs. Programs use the system's locales.
UNUSED = (
    "*/sysroot/usr/lib64/locale/locale-archive* */sysroot/usr/share/i18n",
    "libexec/gcc/*/*/cc1obj* libexec/gcc/*/*/f951 lib/gcc/*/*/plugin lib/gcc/*/*/libgfortran.a",
    "bin/*lto-dump share/doc share/gtk-doc share/gir-1.0 share/info share/locale share/man",
)
WITH_DEBUG_SYMBOLS = (
    *(
        "lib/gcc/*/*/lib*.a",
        "lib/gcc/*/*/lib*.so.*.*",
        "lib/libstdc++.so.*.*",
        "lib/lib*san.so.*.*",
    ),
    *(
        "lib/libgfortran.so.*.*",
        "lib/libpython*.so.*",
        "bin/python3.??",
        "lib/python*/lib-dynload/*",
    ),
)


def step(name: str, command: list, **options: object) -> None:
    if code := subprocess.call(command, **options):
        sys.exit(f"{name} ended with exit code {code}")


def install(runtime: Path, language: dict) -> None:
    home = runtime / "toolchains"
    folder, commands = home / language["name"], home / "bin"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    commands.mkdir(exist_ok=True)
    if language["conda"]:
        fetch = [sys.executable, RECIPE / "conda_forge.py", folder, home / ".cache"]
        step("fetching its packages", [*fetch, *language["conda"]])
    subprocess.run(["sh", "-c", f"rm -rf {' '.join(UNUSED)}"], cwd=folder, check=True)
    for strip in folder.glob("bin/*-strip"):  # A file that is no binary is left as it is.
        found = [path for pattern in WITH_DEBUG_SYMBOLS for path in folder.glob(pattern)]
        subprocess.run([strip, "--strip-debug", *found], capture_output=True, check=False)
    start = f'TOOLCHAIN={shlex.quote(str(folder))}\nPATH="$TOOLCHAIN/bin:$PATH"\n'
    for name in language["commands"]:
        if not (folder / "bin" / name).exists():
            sys.exit(f"{language['name']}: its packages have no command named {name}")
        (commands / name).write_text(
            f'#!/bin/sh\n{start}{language["activate"]}\nexec {name} "$@"\n'
        )
        (commands / name).chmod(0o755)
    given = {"RUNTIME": runtime, "RECIPE": RECIPE, "REQUIREMENTS": runtime / "requirements.txt"}
    prepare = ["sh", "-ec", start + language["prepare"]]
    step("its `prepare`", prepare, cwd=folder, env=os.environ | given)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    # Large files that are alike are kept once. Bytecode depends on its source's time.
    share = ["hardlink", "--quiet", "--ignore-time", "--minimum-size=1M", r"--exclude=\.py$"]
    subprocess.run([*share, folder, runtime / "python"], check=True)
    (folder / "stamp").write_text(language["stamp"])


for file in sys.argv[2:]:
    fields = json.loads(Path(file).read_text())
    print(f"Installing {fields['name']}", flush=True)
    install(Path(sys.argv[1]), fields)
