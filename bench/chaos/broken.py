"""`tollbox` with its claim broken on purpose, to show that the chaos run can fail."""

from app.cli import main
from app.payments.ledger import Ledger

_earlier = Ledger._earlier


def _only_by_nonce(*arguments):
    """Forgets every earlier claim, unless the very same payment is sent again."""
    found = _earlier(*arguments)
    return found if found and found.presented else None


if __name__ == "__main__":
    Ledger._earlier = _only_by_nonce
    main(prog_name="tollbox")
