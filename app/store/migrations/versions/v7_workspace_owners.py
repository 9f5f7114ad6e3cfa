"""Notes each workspace's buyer, sessions and last stop, and lets a bridge keep its prefix."""

import json

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("workspaces", sa.Column("owner", sa.Text(), index=True))
    op.add_column("workspaces", sa.Column("stop_reason", sa.Text()))
    op.add_column("workspaces", sa.Column("sessions", sa.Text()))
    op.add_column(
        "bridges",
        sa.Column("keeps_prefix", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    # Only a purchase's stored result says which workspace it bought.
    connection = op.get_bind()
    bought = sa.text(
        "SELECT claims.payer, results.body FROM claims JOIN results ON results.id = claims.id "
        "WHERE claims.product = 'workspace'"
    )
    for payer, body in connection.execute(bought).all():
        owned = {"owner": payer, "id": json.loads(bytes(body) or b"{}").get("workspaceId")}
        connection.execute(sa.text("UPDATE workspaces SET owner = :owner WHERE id = :id"), owned)
