"""The release's workspaces: their disk, their bridges and their purchases."""

import base64
import sqlite3
from contextlib import closing

import psycopg
import pytest

FUNDS = 1_000_000


def run(upgraded, command):
    url = upgraded.manifest["workspace"]["url"]
    answer = upgraded.http.post(f"{url}/exec", json={"command": command, "timeoutSecs": 60}).json()
    assert answer.get("exitCode") == 0, answer
    return answer["stdout"]


@pytest.mark.parametrize("from_backup", [False, True], ids=["folder", "backup"])
def test_every_workspace_and_bridge_is_kept(unpack, from_backup):
    before, after = unpack(from_backup=from_backup).migrate("workspaces", "bridges")

    assert (len(before["workspaces"]), len(before["bridges"])) == (2, 1)
    assert after == before


def test_its_files_are_there_and_can_be_changed(upgraded):
    workspace = upgraded.manifest["workspace"]

    for path, content in workspace["files"].items():
        reply = upgraded.http.get(f"{workspace['url']}/fs/{path}")
        assert (reply.status_code, reply.content) == (200, base64.b64decode(content))
    assert run(upgraded, "./run.sh && echo more >>link && cat notes.txt") == "ran\nnaïve ✓\nmore\n"


def test_its_bridge_and_its_preview_lead_to_a_server_inside(upgraded):
    workspace = upgraded.manifest["workspace"]
    run(upgraded, "python -m http.server 8000 --bind 127.0.0.1 >/dev/null 2>&1 &")
    run(upgraded, "until curl -s 127.0.0.1:8000; do sleep 0.05; done")

    [bridge] = upgraded.http.get(f"{workspace['url']}/bridges").json()["bridges"]

    assert bridge.items() >= workspace["bridge"].items()
    assert workspace["preview"].split("/")[2] in bridge["previewUrl"]
    for url in (f"{workspace['url']}/app/", workspace["preview"]):
        assert upgraded.http.get(f"{url}index.html").text == "<h1>Release 1</h1>\n"


def test_a_lost_url_is_recovered_with_a_fresh_payment_that_is_not_charged(upgraded):
    purchase = upgraded.purchases["workspace_keyed"]

    status = upgraded.http.get(f"{upgraded.retry(purchase).json()['url']}/status").json()

    assert status["workspaceId"] == purchase["answer"]["workspaceId"]
    assert upgraded.funds(purchase) == FUNDS - purchase["price"]


def test_bought_time_is_kept_and_a_replay_adds_none(upgraded):
    """One test, because the fingerprint takes a new purchase, which adds time."""
    purchase = upgraded.purchases["workspace_time"]

    assert upgraded.replay(purchase).json()["code"] == "key_required"
    # It covers the workspace's id, which differs between the two databases.
    assert upgraded.fingerprint_of_repeat(purchase) == purchase["fingerprint"]
    assert upgraded.retry(purchase).json()["secondsLeft"] == 3600 + 2 * 1800


def test_a_workspace_has_the_releases_fingerprint(upgraded):
    fingerprint = "993ae1490363da24347eadfd2a34e6c446034b733e76bb38cf932a301792e476"

    assert upgraded.fingerprint_of_repeat(upgraded.purchases["workspace"]) == fingerprint


def test_the_releases_workspaces_get_their_buyers_as_owners(upgraded):
    owners = [row["owner"] for row in upgraded.copy.rows("workspaces")]

    assert len(owners) >= 2
    assert all(owners)


def test_a_workspace_whose_url_was_lost_knows_the_purchase_that_owes_it(unpack):
    copy = unpack()
    lost = next(row["id"] for row in copy.rows("claims") if row["product"] == "workspace")
    url = copy.database_url
    with closing(psycopg.connect(url) if url else sqlite3.connect(copy.data / "tollbox.db")) as db:
        db.execute(f"UPDATE claims SET delivered_at = NULL WHERE id = '{lost}'")
        db.commit()

    copy.migrate()

    assert {row["undelivered_claim"] for row in copy.rows("workspaces")} == {lost, None}
