"""The import hook. It passes a module path or a name that `app` lacks on to lookup.py."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

after_import: list[Callable[[ModuleType], None]] = []
"""Each is called with every module of `app` that is imported from then on."""


def _lookup() -> Any:
    return import_module("app.released.lookup")


class Module(ModuleType):
    """A module of `app`. Reading or setting a name that it had in the release, and has no
    longer, reads or sets the name's replacement."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__" and (names := _lookup().public_names(self)):
            return names
        if target := self._replacement(name):
            return getattr(*target)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        is_submodule = isinstance(value, Module) and value.__name__ == f"{self.__name__}.{name}"
        if not is_submodule and (target := self._replacement(name)):
            _lookup().assign(*target, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if target := self._replacement(name):
            _lookup().unassign(*target)
        else:
            super().__delattr__(name)

    def _replacement(self, name: str) -> tuple[ModuleType, str] | None:
        if name.startswith("__") or name in vars(self):
            return None
        # `from package import module` asks the package first, and imports the module second.
        if PathFinder.find_spec(f"{self.__name__}.{name}", vars(self).get("__path__", [])):
            return None
        target: tuple[ModuleType, str] | None = _lookup().replacement(self.__name__, name)
        return target


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for callback in after_import:
            callback(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("app.") or name.startswith("app.released."):
            return None
        spec = PathFinder.find_spec(name, path)
        # One with no loader may be a folder in which an upgrade has left only __pycache__.
        if spec is None or spec.loader is None:
            return _lookup().alias_spec(name) or spec
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
