"""A real PostgreSQL server, from the programs that Debian's package installs."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from app.devnet.anvil import free_port


class Postgres:
    def __init__(self, folder):
        on_path = shutil.which("pg_ctl")
        found = (
            [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        )
        assert found, "PostgreSQL is not installed: apt-get install postgresql"
        self._pg_ctl, self._folder, self._port = found[-1], folder, free_port()
        # It refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self._control("initdb", "-o", "--username=tollbox --auth=trust --encoding=UTF8 --no-sync")

    def start(self):
        options = f"-p {self._port} -k {self._folder} -c listen_addresses=127.0.0.1"
        self._control("start", "--wait", "-l", f"{self._folder}/log", "-o", options)

    def stop(self):
        self._control("stop", "--wait", "-m", "immediate")

    def new_database(self):
        """The URL of an empty one."""
        name, server = f"t{secrets.token_hex(6)}", f"postgresql://tollbox@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _control(self, *words):
        command = [self._pg_ctl, "-D", f"{self._folder}/data", *words]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)


@contextmanager
def running():
    with tempfile.TemporaryDirectory(prefix="tollbox-pg-") as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
