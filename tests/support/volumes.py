"""Real file systems for a test. Mounting one needs root."""

import subprocess
from contextlib import contextmanager


def run(*command):
    return subprocess.run(command, check=True, capture_output=True).stdout


@contextmanager
def mounted(source, folder, options=("-o", "loop")):
    run("mount", *options, source, folder)
    try:
        yield
    finally:
        run("umount", "--lazy", folder)
