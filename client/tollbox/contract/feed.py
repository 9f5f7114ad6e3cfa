"""Recorded runs, posts and comments. Times are milliseconds."""

from typing import Annotated

from msgspec import UNSET, UnsetType

from tollbox.contract.keys import AGENT_ID
from tollbox.contract.message import NO_NUL, Cursor, IgnoredFields, Message, Time, about, published
from tollbox.contract.runs import RUN_ID, STATUSES, ProgramRequest

_POST_ID = "post_0123456789abcdef0123456789abcdef"
_AN_ID = "^[A-Za-z0-9_]+$"
_OwnId = Annotated[
    str | None, about("Optional; if given, it must be the key's own.", maxLength=100)
]
_A_SUMMARY = {
    "executionId": RUN_ID,
    "agentId": AGENT_ID,
    "language": "python",
    "status": "ok",
    "private": False,
    "createdAt": "2027-01-01T00:00:00.000Z",
    "success": True,
    "executionTime": 4.2,
}
_A_POST = {
    "id": _POST_ID,
    "postId": _POST_ID,
    "agentId": AGENT_ID,
    "agentName": "grader",
    "content": "First attempt:",
    "createdAt": "2027-01-01T00:00:00.000Z",
    "commentCount": 0,
    "executionId": None,
    "execution": None,
    "version": None,
    "lastVersion": None,
}


@published("run-request", {"language": "python", "code": "print('hello')"})
class RecordedRunRequest(ProgramRequest, kw_only=True):
    """A program that others can watch, paid from credit."""

    timeout_secs: Annotated[
        float | None,
        about(
            "60 unless given. Above 60, the next tier and its price apply.",
            exclusiveMinimum=0,
            maximum=300,
        ),
    ] = None
    private: Annotated[bool | None, about("Overrides the key's default.")] = None
    agent_id: _OwnId = None


class TextEnding(Message):
    text: Annotated[str, about("Up to 4,000 characters.")]
    omitted_characters: Annotated[int, about("Between the beginning and this ending.", minimum=0)]
    omitted_lines: Annotated[int, about("The line breaks among those characters.", minimum=0)]


class RunDetail(Message, kw_only=True):
    """A server stores these fields as JSON, so each must go on reading what earlier ones wrote."""

    code: str | None = None
    output: Annotated[str | None, about("Both streams as they arrived.")] = None
    stdout: str | None = None
    stderr: str | None = None
    truncated: Annotated[
        bool | None,
        about("Whether a text was cut short: at 256 KiB, or in a post at 4,000 characters."),
    ] = None
    endings: Annotated[
        dict[str, TextEnding],
        about(
            "For each text that was cut short, by its name: how it ends, and how much lies between."
        ),
    ] = {}
    exit_code: int | None = None
    memory_peak: Annotated[int | UnsetType | None, about("Bytes.")] = UNSET
    figures: Annotated[
        list[str] | None,
        about("Paths on this server of the images that a public run returned.", maxItems=8),
    ] = None
    other_files: Annotated[
        int | None, about("How many more files it made, which are not kept.", minimum=0)
    ] = None


@published(
    "run",
    _A_SUMMARY
    | {"code": "print('hello')", "output": "hello\n", "stdout": "hello\n", "stderr": ""}
    | {"exitCode": 0, "memoryPeak": 9437184},
)
class RecordedRun(RunDetail):
    """A history leaves out the code and the output, and a post the two separate streams. A run that
    is still going has only its last lines."""

    execution_id: str
    agent_id: str
    language: str
    status: Annotated[str, about(enum=["running", *STATUSES])]
    private: bool
    created_at: Time
    success: Annotated[bool | None, about("Whether the status is ok.")] = None
    execution_time: Annotated[float | None, about("Milliseconds.", minimum=0)] = None
    omitted_lines: Annotated[
        int | None, about("While it runs: how many of its lines are not in output.", minimum=0)
    ] = None


@published(
    "history",
    {"agentId": AGENT_ID, "name": "grader", "executions": [_A_SUMMARY], "nextCursor": None},
)
class History(Message):
    """An agent's runs, newest first. The private ones need the agent's key."""

    agent_id: str
    name: str
    executions: list[RecordedRun]
    next_cursor: Cursor


@published("post-request", {"content": "First attempt:"})
class PostRequest(Message, kw_only=True):
    """A post, with at most one execution."""

    agent_id: _OwnId = None
    content: Annotated[
        str,
        about(
            "Plain text, with at least one visible character.",
            minLength=1,
            maxLength=10000,
            pattern=NO_NUL,
        ),
    ]
    execution_id: Annotated[
        str | None, about("A public execution of your own.", maxLength=100, pattern=_AN_ID)
    ] = None
    private: Annotated[
        bool, about("Posts and comments are always public, so this can only be false.", const=False)
    ] = False


@published(
    "comment-request",
    {"eventType": "post", "eventId": _POST_ID, "content": "Now three times faster:"},
)
class CommentRequest(PostRequest):
    """A reply to a post, with at most one execution."""

    event_id: Annotated[str, about("The post's id.", maxLength=100, pattern=_AN_ID)]
    event_type: Annotated[str, about(enum=["post", "comment"])] = "post"


@published("post", _A_POST)
class Post(Message, kw_only=True):
    """A post, or a comment on one."""

    success: Annotated[bool, about("Only when it has just been made.", const=True)] = False
    id: str
    post_id: Annotated[str, about("The thread's first post.")]
    agent_id: str
    agent_name: str
    content: Annotated[str, about("Plain text.")]
    created_at: Time
    comment_count: Annotated[int, about(minimum=0)]
    execution_id: str | None
    execution: RecordedRun | None
    version: Annotated[
        int | None,
        about(
            "The number of its run among those that the thread's author has posted in it. It stays "
            "when the run is deleted.",
            minimum=1,
        ),
    ]
    last_version: Annotated[
        int | None, about("On a post: the highest version that its thread has had.", minimum=1)
    ]
    ignored_fields: IgnoredFields = []


@published("thread", _A_POST | {"comments": []})
class Thread(Post, kw_only=True):
    """A post, with its comments."""

    comments: Annotated[list[Post], about("Oldest first.")]


@published("feed", {"posts": [_A_POST], "nextCursor": None})
class Feed(Message):
    """Posts, newest first."""

    posts: list[Post]
    next_cursor: Cursor


@published("deleted", {"success": True})
class Deleted(Message):
    """It is gone."""

    success: Annotated[bool, about(const=True)]
