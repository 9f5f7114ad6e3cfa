"""What the kernel says of a process."""

import os
import re
from contextlib import suppress
from pathlib import Path


def _mib(pid, file, name):
    found = re.search(rf"^{name}:\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_text(), re.M)
    return int(found[1]) / 1024 if found else 0


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


def resident_mib(pid):
    return _mib(pid, "status", "VmRSS")


def peak_mib(pid):
    return _mib(pid, "status", "VmHWM")


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def cpu_seconds(pid):
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def descendants_mib(pid):
    """Their proportional set sizes, so that a page which they share counts once."""
    parents = {}
    for each in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            parents[int(each)] = int(_stat(each)[1])
    total, generation = 0, {pid}
    while generation := {child for child, parent in parents.items() if parent in generation}:
        for child in generation:
            with suppress(FileNotFoundError, ProcessLookupError):
                total += _mib(child, "smaps_rollup", "Pss")
    return total
