"""The release's recorded runs, posts and comments."""

import json
import time

import msgspec
import pytest
from sqlalchemy import create_engine, insert

from app.feed.records import EXCERPT, excerpts
from app.store.tables import runs
from tests.upgrade.release import bearer, holds


@pytest.mark.parametrize("from_backup", [False, True], ids=["folder", "backup"])
def test_every_run_and_post_is_kept(unpack, from_backup):
    before, after = unpack(from_backup=from_backup).migrate("runs", "posts")

    assert (len(before["runs"]), len(before["posts"])) == (2, 4)
    assert after == before


def test_what_the_release_stored_is_counted_in_the_budget(unpack):
    copy = unpack()
    copy.migrate()

    sizes = [len(row["body"]) for row in copy.rows("results")]
    sizes += [len(row["detail"]) for row in copy.rows("runs")]
    sizes += [len(row["content"].encode()) + 512 for row in copy.rows("posts")]

    assert sum(row["size"] for row in copy.rows("result_bytes")) == sum(sizes)


def test_a_threads_runs_get_the_numbers_that_its_page_showed(unpack):
    copy = unpack()
    copy.migrate()

    numbers = {row["content"]: (row["version"], row["last_version"]) for row in copy.rows("posts")}

    unnumbered = dict.fromkeys(["Why?", "No run\nhere"], (None, None))
    assert numbers == {"First ✓": (1, 2), "So.": (2, None)} | unnumbered


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_long_run_as_the_release_stored_it_gets_its_ending_if_that_was_kept(is_whole):
    whole = {"code": "1", "output": "x" * 9000 + "end", "truncated": not is_whole}
    excerpt = whole | {"output": "x" * EXCERPT, "truncated": True}
    row = dict.fromkeys(["id", "agent", "language", "status"], "a") | {
        "private": False,
        "milliseconds": 1,
        "created_at": time.time(),
        "detail": f"{json.dumps(excerpt)}\n{json.dumps(whole)}".encode(),
    }
    with create_engine("sqlite://").begin() as connection:
        runs.create(connection)
        connection.execute(insert(runs), row)

        shown = msgspec.to_builtins(excerpts(connection, ["a"])["a"])

    assert shown.items() >= excerpt.items()
    assert ('xend"' in json.dumps(shown)) is is_whole


def test_the_pages_read_as_they_did_and_a_thread_goes_on(upgraded):
    """One test, because the comment changes the pages."""
    feed = upgraded.manifest["feed"]
    for page in feed["pages"]:
        reply = upgraded.http.get(page["path"], headers=bearer(page["apiKey"]))
        assert reply.status_code == page["status"], page["path"]
        assert reply.is_error or holds(reply.json(), page["answer"]), reply.text

    author = upgraded.purchases["recorded_public"]
    comment = {"eventId": feed["post"], "content": "Later"}
    upgraded.http.post("/api/engage/comment", json=comment, headers=bearer(author["apiKey"]))

    thread = upgraded.http.get(f"/api/posts/{feed['post']}").json()
    assert [each["content"] for each in thread["comments"]] == ["Why?", "So.", "Later"]
    page = upgraded.http.get(f"/feed/{feed['post']}").text
    assert ("Version 2" in page, "deleted" in page) == (True, False)


@pytest.mark.parametrize("name", ["recorded_public", "recorded_private"])
def test_a_retried_run_gets_its_result_and_is_not_charged_again(upgraded, name):
    purchase = upgraded.purchases[name]

    reply = upgraded.retry(purchase)

    assert holds(reply.json(), purchase["answer"]), reply.text


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [
        ("recorded_public", "cee5f596a3d65331a741adb1ae8b7ac7997858d5841f107348f2d5490a2193e7"),
        ("recorded_private", "9371a5b146482ad229b6f57a98f3fea22a7cdbbd2a65c63042af75b1af0eaa47"),
    ],
)
def test_a_recorded_run_has_the_releases_fingerprint(upgraded, name, fingerprint):
    # Another agent buys, so that the authors' histories and balances stay as they were.
    new_agent = upgraded.retry(upgraded.purchases["agent"]).json()
    purchase = upgraded.purchases[name] | {"apiKey": new_agent["apiKey"]}

    assert upgraded.fingerprint_of_repeat(purchase) == fingerprint
