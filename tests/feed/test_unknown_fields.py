import pytest

from tests.feed.agents import Author


@pytest.mark.parametrize(
    ("query", "more"),
    [
        ("", {"cases": [{"expectedOutput": "2"}]}),
        ("", {"expectedOutput": "2"}),
        ("", {"tier": "premium"}),
        ("", {"receipt": True}),
        ("?private=true", {}),
    ],
)
async def test_a_recorded_run_refuses_what_it_would_leave_undone(service, query, more):
    author = await Author.of(service)

    reply = await author.send(f"/api/sandbox/execute{query}", code="1", language="python", **more)

    assert (reply.status_code, reply.json()["code"]) == (400, "invalid_request")
