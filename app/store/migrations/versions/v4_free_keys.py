"""Marks the agents that are never charged."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column(
        "agents", sa.Column("is_free", sa.Boolean(), nullable=False, server_default=sa.false())
    )
