"""Metered prices, channels, receipts' keys, daily limits and withdrawals."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), nullable=False, server_default=sa.text("0"))


def _index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(
        name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where)
    )


def upgrade() -> None:
    op.add_column("claims", sa.Column("metered", sa.Boolean()))
    op.add_column("claims", sa.Column("language", sa.Text()))
    op.add_column("claims", sa.Column("tier", sa.Text()))
    op.add_column("claims", sa.Column("run_ms", sa.Double()))
    _index("claims_from_credit", "claims", ["payer", "created_at"], "asset = 'credit'")
    op.add_column("transactions", sa.Column("recipient", sa.Text()))
    op.add_column("transactions", sa.Column("gas", sa.BigInteger()))
    op.add_column("accounts", _counter("day"))
    op.add_column("accounts", _counter("spent"))
    op.add_column("grants", _counter("withdrawn"))
    op.add_column(
        "agents", sa.Column("metered", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("agents", sa.Column("daily_limit", sa.BigInteger()))
    numbers = ("refunding", "balance", "claimed", "swept", "withdrawing", "withdrawal_at")
    op.create_table(
        "channels",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("config", sa.LargeBinary(), nullable=False),
        sa.Column("charged", sa.BigInteger(), nullable=False),
        sa.Column("voucher", sa.LargeBinary()),
        sa.Column("open_claim", sa.Text()),
        sa.Column("unclaimed_since", sa.Double()),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in numbers),
        sa.Column("refund_nonce", sa.BigInteger(), nullable=False),
        sa.Column("block", sa.BigInteger(), nullable=False),
        sa.Column("read_at", sa.Double(), nullable=False),
        sa.Column("try_at", sa.Double(), nullable=False),
    )
    _index("channels_watched", "channels", ["read_at"], "charged > swept OR refunding > 0")
    op.create_table(
        "service_keys",
        sa.Column("purpose", sa.Text(), primary_key=True),
        sa.Column("address", sa.Text(), primary_key=True),
        sa.Column("secret", sa.Text()),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
