"""Runs `tollbox` in a process of its own, without waiting seconds for Python to import libraries.

The process is forked from multiprocessing's fork server, which has imported the libraries once. It
imports `app` itself, and has its own environment, folder and streams. A test of how the program is
installed, or of what it imports, must start a new interpreter instead.
"""

import gc
import multiprocessing.connection
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_LIBRARIES = [
    *("aiohttp", "alembic.command", "click", "eth_account", "httpx", "jinja2", "jsonschema_rs"),
    *("litestar", "prometheus_client", "sqlalchemy.dialects.sqlite", "structlog", "uvicorn"),
    *("uvloop", "web3", "websockets"),
]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(_LIBRARIES)
# An exit code can be read only once, and starting a process reads those of all the others.
_LOCK = threading.Lock()


def _main(words, env, cwd, stdin, stdout, stderr):
    gc.freeze()  # Collecting the libraries' objects would copy every page that holds one.
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    tempfile.tempdir = None
    append = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for number, (path, flags) in enumerate(
        [(stdin, os.O_RDONLY), (stdout, append), (stderr, append)]
    ):
        opened = os.open(path, flags, 0o644)
        os.dup2(opened, number)
        os.close(opened)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115

    from app.cli import main  # noqa: PLC0415

    main(words, prog_name="tollbox")


class ForkedCommand:
    """`tollbox WORDS`, with the methods of a Popen. Its streams are files, given by path."""

    def __init__(self, words, env, stdout, stderr, stdin=os.devnull, cwd="."):
        self.args = [str(word) for word in words]
        paths = [os.path.abspath(path) for path in (cwd, stdin, stdout, stderr)]
        self._process = _CONTEXT.Process(target=_main, args=(self.args, dict(env), *paths))
        with _LOCK:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    def wait(self, timeout=None):
        multiprocessing.connection.wait([self._process.sentinel], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def run_command(words, env, cwd=".", typed="", timeout=170):
    """Like `subprocess.run` with captured text. `typed` is its standard input."""
    with tempfile.TemporaryDirectory(prefix="tollbox-streams-") as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        stdin.write_text(typed)
        command = ForkedCommand(words, env, stdout, stderr, stdin, cwd)
        try:
            code = command.wait(timeout)
        finally:
            command.kill()
        return subprocess.CompletedProcess(
            command.args, code, stdout.read_text(), stderr.read_text()
        )
