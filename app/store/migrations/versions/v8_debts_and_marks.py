"""Keeps a result owed after it is pruned, and notes facts about the ledger itself."""

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.add_column(
        "claims",
        sa.Column("reruns_left", sa.Integer(), nullable=False, server_default=sa.text("0")),
    )
    op.execute(
        "UPDATE claims SET reruns_left = 3 "
        "WHERE product IN ('run', 'recorded_run') AND delivered_at IS NULL"
    )
    for name, column, where in (
        ("claims_by_tx", "tx", "tx IS NOT NULL"),
        ("claims_aliases", "covered_by", "covered_by IS NOT NULL"),
        ("claims_due", "created_at", "state = 'refund_due'"),
        ("claims_refunded", "refund_tx", "refund_tx IS NOT NULL"),
    ):
        rows = sa.text(where)
        op.create_index(name, "claims", [column], sqlite_where=rows, postgresql_where=rows)
    op.add_column("channels", sa.Column("keyed_refund", sa.LargeBinary()))
    op.create_table(
        "marks",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), nullable=False),
    )
