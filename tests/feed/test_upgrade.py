"""The release's recorded runs, posts and comments."""

import pytest

from tests.upgrade.release import bearer, holds


@pytest.mark.parametrize("from_backup", [False, True], ids=["folder", "backup"])
def test_every_run_and_post_is_kept(unpack, from_backup):
    before, after = unpack(from_backup=from_backup).migrate("runs", "posts")

    assert (len(before["runs"]), len(before["posts"])) == (2, 4)
    assert after == before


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
