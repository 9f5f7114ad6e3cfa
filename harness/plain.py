"""Runs a program as its author would at home: from a file, on the bare toolchain."""

import subprocess
import tempfile
from pathlib import Path

from app.sandbox.languages import BUILT_IN
from app.sandbox.runtime import Packages, build_folder
from app.settings import read_settings

# Written apart from the languages' files, as a person would type them.
COMPILERS = {
    "c": "gcc -O2 main.c $(find */ -name '*.c') -o ../a.out -lm",
    "cpp": "g++ -std=gnu++23 -O2 *.cpp -o ../a.out",
    "go": "go build -o ../a.out *.go",
    "rust": "rustc --edition 2021 -O main.rs -o ../a.out",
    "java": "javac -d .. Main.java",
}
COMMANDS = dict.fromkeys(COMPILERS, "../a.out") | {
    "javascript": "node main.js",
    "java": "java -ea -cp .. Main",
    "perl": "perl -I. main.pl",
    "r": "Rscript main.R",
    "sql": "sqlite3 -bail :memory: '.read main.sql'",
}


def run_plainly(
    code, language, stdin="", files=(), command=None, first_on_path=None, args=(), env=None
):
    """The exit code, stdout and stderr, with the working directory named as in a sandbox."""
    settings = read_settings()
    runtime = settings.runtime_dir
    if not (runtime / "version").exists():  # The Docker backend does not build it.
        build_folder(runtime, Packages.read(settings.packages_file), print)
    main = BUILT_IN[language].main
    ours = (runtime / folder for folder in ("python/bin", "bin", "toolchains/bin"))
    path = (first_on_path, *ours, "/usr/bin:/bin")
    typed = f"{command} {main}" if command else COMMANDS.get(language, f"{language} {main}")
    script = f'{COMPILERS.get(language, ":")} </dev/null && exec {typed} "$@"'
    with tempfile.TemporaryDirectory() as home:
        work = Path(home).resolve() / "work"
        (work / "out").mkdir(parents=True)
        for file in [{"path": main, "content": code}, *files]:
            (work / file["path"]).parent.mkdir(parents=True, exist_ok=True)
            (work / file["path"]).write_bytes(file["content"].encode())
        environment = {
            "PATH": ":".join(map(str, filter(None, path))),
            "HOME": home,
            "TMPDIR": home,
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
        }
        done = subprocess.run(
            # Tests that run in the background inherit an ignored SIGINT.
            ["env", "--default-signal", "sh", "-c", script, "sh", *args],
            input=stdin.encode(),
            cwd=work,
            env=environment | (env or {}),
            capture_output=True,
            start_new_session=True,
            timeout=120,
            check=False,
        )
    stdout, stderr = (
        text.decode(errors="replace").replace(str(work), "/tmp/work")
        for text in (done.stdout, done.stderr)
    )
    exit_code = done.returncode if done.returncode >= 0 else 128 - done.returncode
    return {"exitCode": exit_code, "stdout": stdout, "stderr": stderr}
