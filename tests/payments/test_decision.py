"""`decide`, against the table in docs/guarantees.md, and the states against their drawing."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest

from app.payments.claim import MAX_FAILURES, TRANSITIONS, Claim, State
from app.payments.decision import ExistingClaim, Reject, decide

ROOT = Path(__file__).parents[2]


def existing(same, *, is_held=False, is_awaited=False, is_old=False, alias=False, **changes):
    terms = {"network": "n", "asset": "a", "payer": "p", "nonce": "1", "amount": 1, "product": "r"}
    fields = terms | {"fingerprint": "asked", "state": "paid", "created_at": 0.0} | changes
    fields = {"idempotency": "k" if same == "payment" else None} | fields
    claim = Claim(id="c", **fields)
    row = Claim(id="a", **fields | {"state": "alias"}) if alias else claim
    return ExistingClaim(claim, same, row, is_held, is_awaited, is_old)


def outcome(*found, key=None, secret=False):
    order = SimpleNamespace(fingerprint="asked", secret=secret)
    decision = decide(found, order, SimpleNamespace(idempotency=key, claim_id=None))
    return decision.error.code if isinstance(decision, Reject) else type(decision).__name__


@pytest.mark.parametrize(
    ("found", "key", "expected"),
    [
        (existing("payment", stored_at=1, delivered_at=2), "k", "Replay"),
        (existing("payment", is_held=True), "k", "Join"),
        (existing("payment", failures=1), "k", "Resume"),
        (existing("payment", fingerprint="other"), "k", "payment_reused"),
        (existing("payment", stored_at=1), None, "key_required"),
        (existing("payment", idempotency=None, stored_at=1), None, "key_required"),
        (existing("payment", idempotency=None, fingerprint="other"), "k", "key_required"),
        (existing("payment", stored_at=1, pruned_at=2, reruns_left=1), "k", "Resume"),
        (existing("request", stored_at=1, is_old=True, reruns_left=1), None, "Resume"),
        (existing("request", stored_at=1, is_old=True), None, "Buy"),
        (existing("key", idempotency="k", stored_at=1, is_old=True, reruns_left=1), "k", "Replay"),
        (existing("payment", state="void"), "k", "invalid_transaction_state"),
        (existing("payment", state="void", alias=True), "k", "Buy"),
        (existing("payment", state="lost", stored_at=1), "k", "Replay"),
        (existing("payment", stored_at=1, pruned_at=2), "k", "result_pruned"),
        (existing("payment", state="refund_due", failures=MAX_FAILURES), "k", "refund_due"),
        (existing("request", stored_at=1), None, "Replay"),
        (existing("request", stored_at=1), "k", "Replay"),
        (existing("request", state="pending", stored_at=1), None, "Resume"),
        (existing("request", state="refused"), None, "Resume"),
        (existing("request", is_held=True, is_awaited=True), None, "Buy"),
        (existing("request", idempotency="other"), "k", "Buy"),
        (existing("key", idempotency="k", stored_at=1, delivered_at=2), "k", "Replay"),
        (existing("key", idempotency="k", is_held=True, is_awaited=True), "k", "Join"),
        (existing("key", idempotency="k", fingerprint="other"), "k", "key_reused"),
    ],
)
def test_each_row_of_paid_means_served(found, key, expected):
    assert outcome(found, key=key) == expected


def test_with_no_earlier_claim_it_buys():
    assert outcome() == "Buy"


def test_only_a_fresh_payment_gets_a_secret_again():
    assert (
        outcome(existing("payment", stored_at=1), key="k", secret=True) == "fresh_payment_required"
    )
    assert outcome(existing("request", stored_at=1), secret=True) == "Replay"


def test_the_drawing_in_the_docs_is_the_table():
    text = (ROOT / "docs/architecture.md").read_text()
    drawn = set(re.findall(r"^ +(\w+) --> (\w+): (\w+)$", text, re.MULTILINE))

    assert drawn == {(a, b, event) for event, row in TRANSITIONS.items() for a, b in row.items()}
    assert {state for edge in drawn for state in edge[:2]} == set(get_args(State))
