"""What the feed's handlers are given."""

from msgspec import Struct

from app.feature import Core
from app.feed.deletions import Deletions
from app.feed.events import Hub
from app.feed.posts import Posts
from app.feed.records import Runs


class FeedParts(Struct, frozen=True):
    core: Core
    hub: Hub
    runs: Runs
    posts: Posts
    deletions: Deletions
