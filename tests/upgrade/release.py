"""What each release stored, and today's service on a copy of it."""

import base64
import json
import os
import re
import secrets
import shutil
import sqlite3
import subprocess
import tarfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

import httpx
import psycopg
import pytest
from click.testing import CliRunner
from eth_account import Account

from app.cli import main as tollbox
from harness.services import as_process, free_port, variables

RELEASES = sorted(Path(__file__).parent.glob("release_*"))
USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
DOMAIN = {"name": "USDC", "version": "2", "chainId": 84532, "verifyingContract": USDC}
AUTHORIZATION = {
    "from": "address",
    "to": "address",
    "value": "uint256",
    "validAfter": "uint256",
    "validBefore": "uint256",
    "nonce": "bytes32",
}


def bearer(api_key):
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


def holds(found, released):
    """Whether `found` equals `released`, but for fields that a later release has added."""
    if isinstance(released, dict):
        return isinstance(found, dict) and all(
            name in found and holds(found[name], value) for name, value in released.items()
        )
    if isinstance(released, list):
        return len(found) == len(released) and all(map(holds, found, released))
    return found == released


class Copy:
    """An unpacked data folder and its database. `postgres` is None for SQLite."""

    def __init__(self, release, folder, postgres, *, from_backup=False):
        self.number = int(release.name.removeprefix("release_"))
        stored = release / ("postgres" if postgres else "sqlite")
        self.manifest = json.loads((stored / "manifest.json").read_bytes())
        self.purchases = self.manifest["purchases"]
        self.folder, self.data = folder, folder / "data"
        self.database_url = postgres and postgres.new_database()
        with tarfile.open(stored / "data.tar.xz") as archive:
            # The archive is ours, so it needs no filter.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(folder)
        if from_backup:
            self._restore()
        elif postgres:
            with psycopg.connect(self.database_url) as connection:
                connection.execute((folder / "dump.sql").read_bytes())
        self.settings = {"data_dir": self.data, "database_url": self.database_url}

    def _restore(self):
        """By hand, as the release's manual said."""
        backup = self.folder / "backup"
        if self.database_url:
            command = ["pg_restore", "--no-owner", "--dbname", self.database_url, backup]
            subprocess.run(command, check=True)
        else:
            for file in self.data.glob("tollbox.db*"):
                file.unlink()
            shutil.copy(backup, self.data / "tollbox.db")

    def rows(self, table):
        """Read past the application, so that reading migrates nothing."""
        with closing(self._connect()) as connection:
            found = connection.execute(f"SELECT * FROM {table} ORDER BY 1, 2")
            columns = [column[0] for column in found.description]
            return [dict(zip(columns, row, strict=True)) for row in found]

    def _connect(self):
        if self.database_url:
            return psycopg.connect(self.database_url)
        # Read-only, so that the log that the killed server left stays for today's code.
        return sqlite3.connect(f"{(self.data / 'tollbox.db').as_uri()}?mode=ro", uri=True)

    def command(self, *words):
        """The exit code and the lines of `tollbox WORDS`, without the ids of findings."""
        done = CliRunner().invoke(
            tollbox, words, env=variables(**self.settings), catch_exceptions=False
        )
        assert done.exit_code or not done.stderr, done.stderr
        lines = done.stdout.splitlines()
        return done.exit_code, [re.sub(r" \[\w+\]$", "", line) for line in lines]

    def migrate(self, *tables):
        """Each table's rows before and after today's code opens it, in the released columns."""
        before = {table: self.rows(table) for table in tables}
        assert self.command("ledger")[0] == 0
        after = {
            table: [{column: row[column] for column in rows[0]} for row in self.rows(table)]
            for table, rows in before.items()
        }
        return before, after


class Service:
    """`tollbox dev` on a copy, as the release's customers see it."""

    def __init__(self, copy, http):
        self.copy, self.http = copy, http
        self.manifest, self.purchases = copy.manifest, copy.purchases
        faucet = http.post("/dev/faucet", json={"address": Account.create().address})
        self._rpc_url = faucet.raise_for_status().json()["rpcUrl"]

    def replay(self, purchase):
        """The very request that the release got."""
        return self._send(purchase, purchase.get("payment", {}))

    def retry(self, purchase):
        """The same request and Idempotency-Key, with a fresh payment from the same payer."""
        return self._send(purchase, self._sign(purchase) if "walletKey" in purchase else {})

    def fingerprint_of_repeat(self, purchase):
        """Buys the same again, as a new purchase, and returns the new claim's fingerprint."""
        known = {claim["id"] for claim in self.copy.rows("claims")}
        self.retry(purchase | {"idempotencyKey": secrets.token_hex(8)}).raise_for_status()
        [claim] = [claim for claim in self.copy.rows("claims") if claim["id"] not in known]
        assert (claim["state"], claim["product"]) == ("paid", purchase["product"])
        return claim["fingerprint"]

    def funds(self, purchase):
        """What its payer holds, in USDC's atomic units: on the chain, or as credit."""
        if "walletKey" not in purchase:
            return round(self.agent(purchase["apiKey"])["balance"] * 10**6)
        balance_of = {"to": USDC, "data": f"0x70a08231{purchase['payer'][2:]:0>64}"}
        call = {"jsonrpc": "2.0", "id": 1, "method": "eth_call", "params": [balance_of, "latest"]}
        return int(self.http.post(self._rpc_url, json=call).json()["result"], 16)

    def agent(self, api_key):
        return self.http.get("/api/agents/me", headers=bearer(api_key)).raise_for_status().json()

    def _send(self, purchase, payment):
        headers = payment | bearer(purchase.get("apiKey"))
        if "idempotencyKey" in purchase:
            headers["Idempotency-Key"] = purchase["idempotencyKey"]
        return self.http.post(purchase["path"], json=purchase["body"], headers=headers)

    @staticmethod
    def _sign(purchase):
        [(header, encoded)] = purchase["payment"].items()
        payment = json.loads(base64.b64decode(encoded))
        terms = payment["payload"]["authorization"]
        terms |= {"validBefore": str(int(time.time()) + 300), "nonce": f"0x{secrets.token_hex(32)}"}
        fields = [{"name": name, "type": kind} for name, kind in AUTHORIZATION.items()]
        signed = Account.sign_typed_data(
            purchase["walletKey"], DOMAIN, {"TransferWithAuthorization": fields}, terms
        )
        payment["payload"]["signature"] = signed.signature.to_0x_hex()
        return {header: base64.b64encode(json.dumps(payment).encode()).decode()}


@contextmanager
def serving(copy):
    given = copy.settings | {"port": free_port(), "pool_mib": 0, "slots": 16}
    given["workspace_days"] = 10**6  # Or the stored workspaces would be removed for their age.
    with ExitStack() as stack:
        # Every copy has the same relayer, whose lock file is in the temporary folder.
        with mock.patch.dict(os.environ, TMPDIR=str(copy.folder)):
            stack.enter_context(as_process(["dev"], given, copy.folder / "log", forked=True))
        url = f"http://localhost:{given['port']}"
        http = stack.enter_context(httpx.Client(base_url=url, timeout=150, trust_env=False))
        yield Service(copy, http)


@pytest.fixture(
    scope="session",
    params=[
        pytest.param((release, kind), id=f"{release.name}-{kind}", marks=marks)
        for release in RELEASES
        for kind, marks in (("sqlite", ()), ("postgres", pytest.mark.postgres))
    ],
)
def unpack(request, tmp_path_factory):
    """`unpack()` makes a copy of what the release stored, which nothing has opened yet."""
    release, kind = request.param
    postgres = request.getfixturevalue("postgres") if kind == "postgres" else None
    return lambda **options: Copy(release, tmp_path_factory.mktemp("release"), postgres, **options)


@pytest.fixture(scope="session")
def upgraded(unpack, isolation):
    """Today's service on a copy. It is shared, so each test keeps to purchases of its own."""
    with serving(unpack()) as service:
        yield service
