"""Runs a program as its author would at home: from a file, on the bare interpreter."""

import subprocess
import tempfile
from pathlib import Path

from app.sandbox.languages import LANGUAGES
from app.sandbox.runtime import Packages, build_folder
from app.settings import read_settings

COMMANDS = {"python": "python", "javascript": "node", "bash": "bash"}


def run_plainly(code, language, stdin="", files=(), command=None, first_on_path=None):
    """The exit code, stdout and stderr, with the working directory named as in a sandbox."""
    settings = read_settings()
    runtime = settings.runtime_dir
    if not (runtime / "version").exists():  # The Docker backend does not build it.
        build_folder(runtime, Packages.read(settings.packages_file), print)
    main = LANGUAGES[language].main
    path = (first_on_path, runtime / "python/bin", runtime / "bin", "/usr/bin:/bin")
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
            ["env", "--default-signal", command or COMMANDS[language], main],
            input=stdin.encode(),
            cwd=work,
            env=environment,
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
