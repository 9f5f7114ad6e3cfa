"""Tables for the results' budget, for refunds, and for the audit's checkpoint."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "result_bytes",
        sa.Column("payer", sa.Text(), primary_key=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
    )
    op.execute(
        "INSERT INTO result_bytes SELECT payer, sum(length(body)) FROM results "
        "JOIN claims ON claims.id = results.id WHERE expires_at IS NOT NULL GROUP BY payer"
    )
    op.create_table(
        "refunds",
        sa.Column("claim", sa.Text(), primary_key=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("proof", sa.LargeBinary(), nullable=False),
        sa.Column("from_block", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False, index=True),
        sa.Column("try_at", sa.Double(), nullable=False),
        sa.Column("audited_tx", sa.Text()),
    )
    op.create_table(
        "transfers",
        sa.Column("payee", sa.Text(), primary_key=True),
        sa.Column("payer", sa.Text(), primary_key=True),
        sa.Column("nonce", sa.Text(), primary_key=True),
        sa.Column("tx", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "checkpoints",
        sa.Column("payee", sa.Text(), primary_key=True),
        sa.Column("block", sa.BigInteger(), nullable=False),
        sa.Column("block_hash", sa.Text(), nullable=False),
    )
