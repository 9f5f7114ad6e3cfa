"""The optional features, for tests that must pass whichever of them the project has."""

from importlib.util import find_spec

# By feature, a pattern for its routes and its name, as a document or an example would show them.
MENTIONS = {
    "feed": r"/api/(?:posts|feed|sandbox|engage)|/live|/feed",
    "workspaces": r"/api/workspaces|[Ww]orkspaces?\b",
}
FEATURES = [name for name in MENTIONS if find_spec(f"app.{name}")]
DOCUMENTS = ("/", "/docs", "/llms.txt", "/openapi.json", "/.well-known/x402")


def only(*names):
    """Settings that switch off every optional feature but these."""
    return {name: name in names for name in FEATURES}
