"""Adds snapshots, disks of a chosen size, and the sandboxes of E2B's clients."""

import sqlalchemy as sa
from alembic import op

revision = "12"
down_revision = "11"


def upgrade() -> None:
    op.add_column("workspaces", sa.Column("disk_mib", sa.Integer()))
    op.create_table(
        "snapshots",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("secret", sa.Text(), nullable=False, unique=True),
        sa.Column("workspace", sa.Text(), nullable=False, index=True),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), index=True),
        sa.Column("tier", sa.Text(), nullable=False),
        sa.Column("disk_mib", sa.Integer()),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("used", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("kept_until", sa.Double()),
    )
    op.create_table(
        "e2b_sandboxes",
        sa.Column("workspace", sa.Text(), primary_key=True),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("idempotency", sa.Text()),
        sa.Column("options", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ends_at", sa.Double(), nullable=False),
        sa.Column("is_paused", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
