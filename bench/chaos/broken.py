"""`tollbox` with its claim broken on purpose, to show that the chaos run can fail."""

from app.cli import main
from app.payments.decision import decide
from app.payments.ledger import claims


def _only_by_nonce(found, order, attempt):
    """Forgets every earlier claim, unless the very same payment is sent again."""
    return decide([each for each in found if each.same == "payment"], order, attempt)


if __name__ == "__main__":
    claims.decide = _only_by_nonce
    main(prog_name="tollbox")
