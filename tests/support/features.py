"""The optional features, for tests that must pass whichever of them the project has."""

from app.server.features import optional_features

# By feature, a pattern for its routes and its name, as a document or an example would show them.
MENTIONS = {
    "feed": r"/api/(?:posts|feed|sandbox|engage)|/live|/feed",
    "workspaces": r"/api/workspaces|[Ww]orkspaces?\b",
}
DOCUMENTS = ("/", "/docs", "/llms.txt", "/openapi.json", "/.well-known/x402")


def only(*names):
    """Settings that switch off every optional feature but these."""
    return {name: name in names for name in optional_features()}
