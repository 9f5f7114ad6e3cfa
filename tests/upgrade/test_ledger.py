"""Each release's database and its backup, opened by today's commands."""

import csv

import pytest

TABLES = ("claims", "results", "transactions", "accounts", "grants", "agents")
LATER_TABLES = ("channels", "refunds", "result_bytes", "service_keys")
# The two claims whose state a migration may change from `paid` to the purchase's name.
MAY_CHANGE_STATE = ("refund_due", "refunded")


@pytest.fixture(params=["folder", "backup"])
def copy(request, unpack):
    copy = unpack(from_backup=request.param == "backup")
    copy.reports = copy.manifest["backupReports" if request.param == "backup" else "reports"]
    return copy


def with_released_states(claims, copy):
    names = MAY_CHANGE_STATE if copy.number == 1 else ()
    allowed = {(copy.purchases[name]["claim"], name) for name in names}
    return [
        claim | {"state": "paid"} if (claim["id"], claim["state"]) in allowed else claim
        for claim in claims
    ]


def words(lines):
    return [line.split() for line in lines]


def totals(lines):
    """But for those that now count more: credit that is owed a result, and unexplained money."""
    return [line for line in words(lines) if line[0] not in ("owed", "owed:", "unexplained")]


def test_the_stored_claims_are_in_every_state(unpack):
    copy = unpack()
    claims = copy.rows("claims")
    later = set(MAY_CHANGE_STATE) if copy.number > 1 else set()
    by_wallet = {claim["state"] for claim in claims if claim["network"] != "credit"}
    by_credit = {(c["state"], bool(c["holder"])) for c in claims if c["network"] == "credit"}

    assert by_wallet == {"pending", "paid", "refused", "void", "alias", "lost"} | later
    assert by_credit == {("paid", False), ("paid", True), ("void", False), ("alias", False)}


def test_every_row_is_kept(copy):
    before, after = copy.migrate(*TABLES, *(LATER_TABLES if copy.number > 1 else ()))

    assert all(before.values())
    if copy.number > 1:  # More is counted now, under names of its own.
        after["result_bytes"] = [row for row in after["result_bytes"] if ":" not in row["payer"]]
    assert after | {"claims": with_released_states(after["claims"], copy)} == before


def test_the_reports_are_the_releases(copy):
    for command in ("ledger", "agents"):
        code, lines = copy.command(command)
        assert (code, totals(lines)) == (0, totals(copy.reports[command]))
        assert all(
            line in words(lines) for line in words(copy.reports[command]) if line[0] == "owed:"
        )

    released = list(csv.DictReader(copy.reports["ledger export"]))
    exported = csv.DictReader(copy.command("ledger", "export")[1])
    claims = [{column: claim[column] for column in released[0]} for claim in exported]
    assert with_released_states(claims, copy) == released


def test_the_audit_finds_what_the_release_found(copy):
    code, lines = copy.command("ledger", "audit")

    assert (code, sorted(lines)) == (1, sorted(copy.reports["ledger audit"]))


def test_a_refund_that_was_due_is_not_noted_without_its_transfer(unpack):
    copy = unpack()
    due = copy.purchases["refund_due"]["claim"]

    assert copy.command("ledger", "refunded", due, "0x" + "ab" * 32)[0] == 1

    assert ["refund", "due", "$0.02", "1", "payments"] in words(copy.command("ledger")[1])
