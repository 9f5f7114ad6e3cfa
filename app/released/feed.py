"""The feed's released route builders. Delete this file if you delete `app/feed`."""

from litestar.handlers import BaseRouteHandler

from app.executions.engine import Engine
from app.feed.events import Hub
from app.feed.posts import Posts
from app.feed.records import Runs
from app.feed.routes.posts import routes as current_post_routes
from app.feed.routes.runs import routes as current_run_routes
from app.released.paywall import Till
from app.settings import Prices


def post_routes(till: Till, posts: Posts) -> list[BaseRouteHandler]:
    return current_post_routes(till.agents, posts)


def run_routes(
    till: Till, engine: Engine, runs: Runs, hub: Hub, prices: Prices
) -> list[BaseRouteHandler]:
    return current_run_routes(till.paywall, till.agents, engine, runs, hub, prices)
