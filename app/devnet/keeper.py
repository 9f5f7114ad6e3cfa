"""Runs a command until standard input closes, which it does however its parent dies."""

import os
import subprocess
import sys
import threading

if __name__ == "__main__":
    with subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL) as child:

        def stop_at_end_of_input() -> None:
            os.read(0, 1)
            child.terminate()

        threading.Thread(target=stop_at_end_of_input, daemon=True).start()
