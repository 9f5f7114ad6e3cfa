import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench.chaos import verdict
from bench.chaos.buyers import Purchase
from bench.chaos.database import CUTS
from bench.chaos.run import holds
from bench.chaos.upstream import SETTLE_ODDS

slow = [pytest.mark.slow, pytest.mark.timeout(900)]


def chaos(*words):
    command = [sys.executable, "-m", "bench.chaos", "--seed", "7", *words]
    ran = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    assert ran.stdout, ran.stderr
    return ran.returncode, json.loads(ran.stdout)


@pytest.mark.parametrize(
    "database",
    [
        pytest.param("sqlite", marks=slow),
        pytest.param("postgres", marks=[*slow, pytest.mark.postgres]),
    ],
)
def test_no_cent_is_lost_amid_crashes_and_faults(database):
    status, report = chaos("--calls", "300", "--database", database)

    assert report["breaches"] == dict.fromkeys(verdict.BREACHES, 0), report["examples"]
    assert report["audit"]["agrees"], report["audit"]["says"]
    assert status == 0
    assert sum(report["purchases"][f"{way} call"] for way in ("x402", "credit", "channel")) == 300
    assert report["paid by channel"]["charged"] == report["paid by channel"]["received"] > 0
    assert set(report["transfers"]) == {"relayer", "facilitator"}
    assert all(report[kind] for kind in ("kills", "dropped connections", "restores"))
    assert report["submitted first by a stranger"]
    assert "409 key_required" in report["answers to copied payments"]
    assert {"rate limit", "log limit"} <= set(report["RPC faults"])
    assert set(report["facilitator faults"]) == set(SETTLE_ODDS)
    assert "503 cannot_settle" in report["failed attempts"]
    assert "kept full, across a restart" in report["full disks"]
    if database == "sqlite":
        assert "503 storage_full" in report["failed attempts"]
    else:
        assert set(report["database cuts"]) == set(CUTS)
        assert "503 database_failed" in report["failed attempts"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_broken_claim_is_caught():
    status, report = chaos("--calls", "150", "--broken")

    assert report["breaches"][verdict.DOUBLE] > 0
    assert status == 1


@pytest.mark.parametrize(
    ("record", "paid", "found"),
    [
        ({"nonces": ["a", "b"], "results": 1}, "b", []),
        ({"debits": 1, "results": 1}, "", []),
        ({"nonces": ["a", "b"], "results": 1}, "ab", [verdict.DOUBLE]),
        ({"debits": 2, "results": 1}, "", [verdict.DOUBLE]),
        ({"nonces": ["a"]}, "a", [verdict.UNSERVED]),
        ({"debits": 1}, "", [verdict.UNSERVED]),
        ({"nonces": ["a"], "results": 1}, "az", [verdict.UNSERVED]),
        ({"nonces": ["a"], "wrong": True}, "a", [verdict.UNSERVED, verdict.WRONG]),
        ({"nonces": ["a"], "results": 1}, "", [verdict.UNPAID]),
        ({"nonces": ["a"], "results": 2}, "a", [verdict.UNPAID]),
        ({"nonces": ["a"]}, "", [verdict.ABANDONED]),
    ],
)
def test_the_judge_names_each_breach(record, paid, found):
    counts = verdict.judge([Purchase("call", {}, **record)], set(paid))

    assert counts == {name: int(name in found) for name in verdict.BREACHES}


@pytest.mark.parametrize(
    ("clients", "written", "passes"), [("stock", 2, True), ("stock", 1, False), ("keyed", 2, False)]
)
def test_only_a_keyless_retry_of_a_written_answer_may_be_charged_again(clients, written, passes):
    purchases, paid = [Purchase("call", {}, "1:6", ["a", "b"], results=1)], {"a", "b"}
    excused = verdict.after_written_answers(purchases, paid, {"1:6": written})
    report = {
        "breaches": verdict.judge(purchases, paid),
        "double charges after a written answer": excused,
        "audit": {"agrees": True},
        "answers to copied payments": {"409 key_required": 1},
        "paid by channel": {"charged": 0, "received": 0},
    }

    assert holds(report, clients) is passes
    assert not holds(report | {"answers to copied payments": {"200 None": 1}}, clients)
