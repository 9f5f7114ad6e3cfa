"""What a server has made on this machine, so that tests can see that all of it goes."""

import os
import subprocess
from contextlib import closing
from pathlib import Path

from app.sandbox.backends import cgroups
from app.sandbox.backends.containers import connect
from app.store.db import SQLITE_FILE


def _processes():
    listed = subprocess.check_output(["ps", "-axo", "pid=,ppid=,uid=,stat=,comm="], text=True)
    return [line.split(None, 4) for line in listed.splitlines()]


def processes_named(name):
    return [
        int(pid)
        for pid, _, _, state, command in _processes()
        if command == name and state[0] != "Z"
    ]


def uids_named(name):
    return [int(uid) for _, _, uid, _, command in _processes() if command == name]


def descendants(pid):
    children = {}
    for child, parent, *_ in _processes():
        children.setdefault(int(parent), []).append(int(child))
    found = list(children.get(pid, []))
    for each in found:
        found += children.get(each, [])
    return found


def boxes_of(pid, isolation):
    """The cgroups or containers that the server with this process id has made."""
    if isolation.backend == "docker":
        with closing(connect()) as client:
            made = client.api.containers(all=True, filters={"label": "tollbox.owner"})
        return [
            each["Id"] for each in made if each["Labels"]["tollbox.owner"].startswith(f"{pid}.")
        ]
    parents = set(cgroups._own_folders().values())
    return [path for parent in parents for path in parent.glob(f"tollbox-{pid}.*")]


def descriptors(pid):
    """Those of pipes and files. Connections come and go, also those to the database."""
    links = [os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    return sum("socket:" not in link and SQLITE_FILE not in link for link in links)


def mounts_under(folder):
    """Mounts and loop devices."""
    backing = (path.read_text() for path in Path("/sys/block").glob("loop*/loop/backing_file"))
    lines = [*Path("/proc/mounts").read_text().splitlines(), *backing]
    return [line for line in lines if str(folder) in line]
