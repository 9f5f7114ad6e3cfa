"""The optional features. To do without one for good, delete its folder and its line here."""

from importlib import import_module
from types import ModuleType

_MODULES = [
    "app.feed.feature",
    "app.workspaces.feature",
]


def optional_features() -> dict[str, ModuleType]:
    """By name. `app.feature.Feature` says what each module has."""
    return {module.split(".")[1]: import_module(module) for module in _MODULES}
