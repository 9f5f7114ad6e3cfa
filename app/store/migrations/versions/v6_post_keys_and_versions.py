"""Gives posts an idempotency key, and their runs a number that stays."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"

# The numbers that threads have shown so far: their own author's runs, in order.
_NUMBER_RUNS = """
    UPDATE posts SET version = numbered.version
    FROM (
        SELECT entry.id, row_number() OVER (
            PARTITION BY thread.id ORDER BY entry.parent IS NOT NULL, entry.created_at, entry.id
        ) AS version
        FROM posts AS entry JOIN posts AS thread ON thread.id = coalesce(entry.parent, entry.id)
        WHERE entry.run IS NOT NULL AND entry.agent = thread.agent
    ) AS numbered
    WHERE posts.id = numbered.id
"""
_NOTE_HIGHEST = """
    UPDATE posts SET last_version = coalesce(
        (SELECT max(reply.version) FROM posts AS reply WHERE reply.parent = posts.id), version
    )
    WHERE parent IS NULL
"""


def upgrade() -> None:
    op.add_column("posts", sa.Column("idempotency", sa.Text()))
    op.add_column("posts", sa.Column("version", sa.Integer()))
    op.add_column("posts", sa.Column("last_version", sa.Integer()))
    op.execute(_NUMBER_RUNS)
    op.execute(_NOTE_HIGHEST)
    keyed = sa.text("idempotency IS NOT NULL")
    op.create_index(
        "posts_by_key",
        "posts",
        ["agent", "idempotency"],
        sqlite_where=keyed,
        postgresql_where=keyed,
    )
