"""The schema. Times are Unix seconds, and amounts are USDC's atomic units."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

metadata = MetaData()


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _counter(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, server_default=text("0"))


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=false())


def _id() -> Column[str]:
    return Column("id", Text, primary_key=True)


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


# payments.claim.Claim explains these columns. The partial indexes hold only the rows that are
# still in play, so that the size of the ledger does not show in a call.
claims = Table(
    "claims",
    metadata,
    _id(),
    _required("network"),
    _required("asset"),
    _required("payer"),
    _required("nonce"),
    _required("amount", BigInteger),
    _required("product"),
    _required("fingerprint"),
    _required("state"),
    _required("created_at", Double),
    Column("idempotency", Text),
    Column("covered_by", Text),
    Column("proof", LargeBinary),
    Column("from_block", BigInteger),
    Column("tx", Text),
    Column("paid_at", Double),
    Column("check_at", Double),
    Column("holder", Text),
    Column("lease_until", Double),
    Column("attended_by", Text),
    _required("failures", Integer),
    Column("stored_at", Double),
    Column("delivered_at", Double),
    Column("pruned_at", Double),
    Column("refund_tx", Text),
    Column("metered", Boolean),
    Column("language", Text),
    Column("tier", Text),
    Column("run_ms", Double),
    Column("reruns_left", Integer, nullable=False, server_default=text("0")),
    Index("claims_once", "nonce", "payer", "network", "asset", unique=True),
    _partial("claims_by_key", "payer", "idempotency", where="idempotency IS NOT NULL"),
    _partial("claims_undelivered", "payer", "fingerprint", where="delivered_at IS NULL"),
    _partial("claims_watched", "payer", where="check_at IS NOT NULL"),
    _partial("claims_held", "holder", where="holder IS NOT NULL"),
    _partial("claims_settled", "payer", "paid_at", where="tx IS NOT NULL"),
    _partial("claims_from_credit", "payer", "created_at", where="asset = 'credit'"),
    _partial("claims_by_tx", "tx", where="tx IS NOT NULL"),
    _partial("claims_aliases", "covered_by", where="covered_by IS NOT NULL"),
    _partial("claims_due", "created_at", where="state = 'refund_due'"),
    _partial("claims_refunded", "refund_tx", where="refund_tx IS NOT NULL"),
)

# payments.channel.rows.Channel explains these columns.
channels = Table(
    "channels",
    metadata,
    _id(),
    _required("config", LargeBinary),
    _required("charged", BigInteger),
    Column("voucher", LargeBinary),
    Column("open_claim", Text),
    Column("unclaimed_since", Double),
    _required("refunding", BigInteger),
    _required("balance", BigInteger),
    _required("claimed", BigInteger),
    _required("swept", BigInteger),
    _required("withdrawing", BigInteger),
    _required("withdrawal_at", BigInteger),
    _required("refund_nonce", BigInteger),
    _required("block", BigInteger),
    _required("read_at", Double),
    _required("try_at", Double),
    Column("keyed_refund", LargeBinary),
    _partial("channels_watched", "read_at", where="charged > swept OR refunding > 0"),
)

# Keys that the service has made for itself. None of them holds money.
service_keys = Table(
    "service_keys",
    metadata,
    Column("purpose", Text, primary_key=True),
    Column("address", Text, primary_key=True),
    # Empty for a key that the operator keeps in a setting.
    Column("secret", Text),
    _required("created_at", Double),
)

# A body is JSON, or JSON in a Zstandard frame.
results = Table(
    "results",
    metadata,
    _id(),
    Column("expires_at", Double, index=True),
    _required("body", LargeBinary),
)

# How many bytes each payer has stored. store.budget.Kind explains the names.
result_bytes = Table(
    "result_bytes",
    metadata,
    Column("payer", Text, primary_key=True),
    _required("size", BigInteger),
)

# A refund that the refund wallet has signed. It is written before it is submitted.
refunds = Table(
    "refunds",
    metadata,
    Column("claim", Text, primary_key=True),
    _required("amount", BigInteger),
    _required("proof", LargeBinary),
    _required("from_block", BigInteger),
    Column("created_at", Double, nullable=False, index=True),
    _required("try_at", Double),
    Column("audited_tx", Text),
)

# What the audit has read of the chain: the transfers to a payee, and how far it has come.
transfers = Table(
    "transfers",
    metadata,
    Column("payee", Text, primary_key=True),
    Column("payer", Text, primary_key=True),
    Column("nonce", Text, primary_key=True),
    _required("tx"),
    _required("amount", BigInteger),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("payee", Text, primary_key=True),
    _required("block", BigInteger),
    _required("block_hash"),
)

# Facts about the ledger itself, such as the chain that it belongs to.
marks = Table("marks", metadata, Column("name", Text, primary_key=True), _required("value"))

replicas = Table(
    "replicas",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    _required("node"),
    Column("url", Text),
    _required("seen_at", Double),
)

# The relayer's journal: a row is written before its transaction is sent.
transactions = Table(
    "transactions",
    metadata,
    Column("relayer", Text, primary_key=True),
    Column("nonce", BigInteger, primary_key=True),
    Column("claim", Text, nullable=False, index=True),
    _required("data", LargeBinary),
    _required("max_fee", BigInteger),
    _required("tip", BigInteger),
    _required("sent_at", Double),
    # Empty for a transfer, which goes to the token and has TOLLBOX_RELAYER_GAS_LIMIT.
    Column("recipient", Text),
    Column("gas", BigInteger),
)

accounts = Table(
    "accounts",
    metadata,
    _id(),
    _required("balance", BigInteger),
    # What the account was charged on its latest day, counted in UTC from 1970.
    _counter("day"),
    _counter("spent"),
    CheckConstraint("balance >= 0", name="never_overdrawn"),
)

# Credit that was added: bought by a claim or, without one, given by the operator. A negative
# amount is a withdrawal, and its claim is the refund.
grants = Table(
    "grants",
    metadata,
    _id(),
    Column("account", Text, nullable=False, index=True),
    _required("amount", BigInteger),
    Column("claim", Text, unique=True),
    _required("created_at", Double),
    _counter("withdrawn"),
)

agents = Table(
    "agents",
    metadata,
    _id(),
    _required("name"),
    Column("key_hash", Text, unique=True),
    _required("private", Boolean),
    _required("created_at", Double),
    Column("revoked_at", Double),
    _flag("is_free"),
    _flag("metered"),
    Column("daily_limit", BigInteger),
)

runs = Table(
    "runs",
    metadata,
    _id(),
    _required("agent"),
    _required("private", Boolean),
    _required("language"),
    _required("status"),
    _required("milliseconds", Double),
    _required("created_at", Double),
    Column("expires_at", Double, index=True),
    # JSON, because PostgreSQL's text cannot hold the NUL that output may.
    _required("detail", LargeBinary),
    Index("runs_by_agent", "agent", "created_at"),
)

# A comment is a post that has a parent.
posts = Table(
    "posts",
    metadata,
    _id(),
    Column("parent", Text),
    _required("agent"),
    _required("content"),
    Column("run", Text, index=True),
    _required("created_at", Double),
    # If it was sent with an Idempotency-Key: `hash(key):hash(request)`.
    Column("idempotency", Text),
    # The number of its run within the thread and, on a post, the highest that the thread has had.
    Column("version", Integer),
    Column("last_version", Integer),
    _partial("posts_by_key", "agent", "idempotency", where="idempotency IS NOT NULL"),
    Index("posts_by_thread", "parent", "created_at"),
    Index("posts_by_agent", "agent", "created_at"),
)

# The runs and posts that were lately deleted, so that every replica can tell its watchers.
deletions = Table(
    "deletions",
    metadata,
    _id(),
    _required("agent"),
    _required("private", Boolean),
    Column("created_at", Double, nullable=False, index=True),
)

workspaces = Table(
    "workspaces",
    metadata,
    _id(),
    Column("token_hash", Text, unique=True),
    _required("node"),
    _required("tier"),
    _required("seconds_left", Double),
    _required("created_at", Double),
    _required("used_at", Double),
    # The claims' payer that bought it: an agent's id, or a wallet's address.
    Column("owner", Text, index=True),
    # Why it last stopped.
    Column("stop_reason", Text),
    # JSON: the language of each of its sessions, by name.
    Column("sessions", Text),
    # The claim that bought it, until a URL is known to have reached its buyer.
    Column("undelivered_claim", Text),
    _flag("installs"),
    # Null for the tier's own size.
    Column("disk_mib", Integer),
)

snapshots = Table(
    "snapshots",
    metadata,
    # The name of its file.
    _id(),
    # Its snapshotId.
    Column("secret", Text, nullable=False, unique=True),
    Column("workspace", Text, nullable=False, index=True),
    _required("node"),
    Column("owner", Text, index=True),
    _required("tier"),
    Column("disk_mib", Integer),
    _required("name"),
    # The bytes of its file, and those that its files took on the disk.
    _required("size", BigInteger),
    _required("used", BigInteger),
    _required("created_at", Double),
    # Until when it outlives its workspace.
    Column("kept_until", Double),
)

e2b_sandboxes = Table(
    "e2b_sandboxes",
    metadata,
    Column("workspace", Text, primary_key=True),
    _required("secret"),
    Column("idempotency", Text),
    # JSON: what it was created with.
    _required("options"),
    _required("started_at", Double),
    _required("ends_at", Double),
    _flag("is_paused"),
)

bridges = Table(
    "bridges",
    metadata,
    Column("workspace", Text, primary_key=True),
    Column("path", Text, primary_key=True),
    _required("target"),
    Column("preview", Text, unique=True),
    _flag("keeps_prefix"),
)
