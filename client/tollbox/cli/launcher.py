"""Runs in a sandbox as its main.py, and starts the uploaded program that its argument names."""

import os
import sys
from pathlib import Path

DISPLACED = ".uploaded-main.py"
"""Where an uploaded main.py waits, since a request's code has that name."""

if __name__ == "__main__":
    if Path(DISPLACED).exists():
        Path(DISPLACED).replace("main.py")
    os.execv(sys.executable, [sys.executable, "--", *sys.argv[1:]])
