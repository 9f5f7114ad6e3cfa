"""Notes on a workspace the purchase that has yet to deliver it."""

import json

import sqlalchemy as sa
from alembic import op

revision = "10"
down_revision = "9"


def upgrade() -> None:
    op.add_column("workspaces", sa.Column("undelivered_claim", sa.Text()))
    # Only a purchase's stored result says which workspace it bought.
    connection = op.get_bind()
    owed = sa.text(
        "SELECT claims.id, results.body FROM claims JOIN results ON results.id = claims.id "
        "WHERE claims.product = 'workspace' AND claims.delivered_at IS NULL"
    )
    note = sa.text("UPDATE workspaces SET undelivered_claim = :claim WHERE id = :id")
    for claim, body in connection.execute(owed).all():
        bought = json.loads(bytes(body) or b"{}").get("workspaceId")
        connection.execute(note, {"claim": claim, "id": bought})
