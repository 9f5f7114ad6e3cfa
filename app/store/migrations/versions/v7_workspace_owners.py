"""Notes who bought each workspace and why it stopped, and lets a bridge keep its prefix."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("workspaces", sa.Column("owner", sa.Text(), index=True))
    op.add_column("workspaces", sa.Column("stop_reason", sa.Text()))
    op.add_column(
        "bridges",
        sa.Column("keeps_prefix", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
