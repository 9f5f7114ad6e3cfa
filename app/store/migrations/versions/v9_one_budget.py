"""Counts recorded runs, posts and lasting results in the budget, and notes what was deleted."""

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.create_table(
        "deletions",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("private", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False, index=True),
    )
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    content = "length(CAST(content AS BLOB))" if is_sqlite else "octet_length(content)"
    op.execute(
        "INSERT INTO result_bytes SELECT name, sum(size) FROM ("
        "SELECT CASE WHEN expires_at IS NULL THEN 'lasting:' ELSE 'records:' END || agent AS name, "
        "length(detail) AS size FROM runs "
        f"UNION ALL SELECT 'lasting:' || agent, {content} + 512 FROM posts "
        "UNION ALL SELECT 'lasting:' || payer, length(body) FROM results "
        "JOIN claims ON claims.id = results.id WHERE expires_at IS NULL"
        ") AS stored GROUP BY name"
    )
