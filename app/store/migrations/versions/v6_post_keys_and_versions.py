"""Gives posts an idempotency key, and their runs a number that stays."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("posts", sa.Column("idempotency", sa.Text()))
    op.add_column("posts", sa.Column("version", sa.Integer()))
    op.add_column("posts", sa.Column("last_version", sa.Integer()))
    keyed = sa.text("idempotency IS NOT NULL")
    op.create_index(
        "posts_by_key",
        "posts",
        ["agent", "idempotency"],
        sqlite_where=keyed,
        postgresql_where=keyed,
    )
