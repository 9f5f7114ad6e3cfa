"""Marks what this process creates, so that a later one can clear up after a crash."""

import os
import secrets
from pathlib import Path

OWNER = f"{os.getpid()}.{secrets.token_hex(4)}"


def is_gone(owner: str) -> bool:
    pid = int(owner.partition(".")[0])
    if pid == os.getpid():
        # In a container, a restarted server gets its predecessor's pid.
        return owner != OWNER
    try:
        os.kill(pid, 0)
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2]
    except ProcessLookupError:
        return True
    except OSError:
        return False
    return state.startswith("Z")
