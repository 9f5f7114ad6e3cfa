"""A refund that is due, and one that was made, become states of a claim."""

from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.execute(
        "UPDATE claims SET state = 'refund_due' WHERE state = 'paid' AND network != 'credit' "
        "AND failures >= 3 AND delivered_at IS NULL"
    )
    op.execute("UPDATE claims SET state = 'refunded' WHERE refund_tx IS NOT NULL")
