"""Notes whether a workspace may install packages."""

import sqlalchemy as sa
from alembic import op

revision = "11"
down_revision = "10"


def upgrade() -> None:
    op.add_column(
        "workspaces", sa.Column("installs", sa.Boolean(), nullable=False, server_default=sa.false())
    )
