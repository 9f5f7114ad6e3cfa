"""Applies the tables of aliases.py."""

import functools
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from app.released import aliases, hook

_overwritten: defaultdict[tuple[ModuleType, str], list[object]] = defaultdict(list)


def alias_spec(path: str) -> ModuleSpec | None:
    """The spec of a released module that no longer exists, or None for any other path."""
    if (old := path.removeprefix("app.")) not in aliases.MODULES:
        return None
    is_package = any(each.startswith(f"{old}.") for each in aliases.MODULES)
    return ModuleSpec(path, _AliasLoader(), is_package=is_package)


def replacement(path: str, name: str) -> tuple[ModuleType, str] | None:
    """The module and the name that now stand for a released name, if any do."""
    old = path.removeprefix("app.")
    if target := aliases.NAMES.get(f"{old}.{name}"):
        home, _, name = target.rpartition(".")
    elif not (home := aliases.MODULES.get(old, "")):
        return None
    _restore_members()
    return import_module(f"app.{home}"), name


def assign(home: ModuleType, name: str, value: object) -> None:
    if name in vars(home):
        _overwritten[home, name].append(getattr(home, name))
    setattr(home, name, value)


def unassign(home: ModuleType, name: str) -> None:
    """Undoes the last `assign`, or else deletes the name. pytest and unittest.mock end a patch
    with `del` if the name was not in the module's own dictionary."""
    if _overwritten[home, name]:
        setattr(home, name, _overwritten[home, name].pop())
    else:
        delattr(home, name)


def public_names(module: ModuleType) -> list[str]:
    """What `from module import *` gives, or nothing if the module has no released names."""
    old = module.__name__.removeprefix("app.")
    rows = (each.rpartition(".") for each in aliases.NAMES)
    names = {name for path, _, name in rows if path == old}
    if home := aliases.MODULES.get(old):
        names |= vars(import_module(f"app.{home}")).keys()
    if names:
        names |= vars(module).keys()
    return sorted(name for name in names if not name.startswith("_"))


class _AliasModule(hook.Module):
    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *public_names(self)})


class _AliasLoader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _AliasModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        _restore_members()
        if home := aliases.MODULES[module.__name__.removeprefix("app.")]:
            module.__doc__ = import_module(f"app.{home}").__doc__


def _restore_members() -> None:
    """Gives the modules of `app`, loaded or not yet, their released members and keywords."""
    if _restore_in not in hook.after_import:
        hook.after_import.append(_restore_in)
        for name, module in list(sys.modules.items()):
            if module and name.startswith("app."):
                _restore_in(module)


def _restore_in(module: ModuleType) -> None:
    for owner, name, keywords in _rows(aliases.KEYWORDS, module):
        _install(owner, name, _with_keywords(getattr(owner, name), keywords))
    for owner, old, new in _rows(aliases.MEMBERS, module):
        _add_old_name(owner, old, new)
    for owner, name, adapter in _rows(aliases.ADAPTED_MEMBERS, module):
        adapt = getattr(import_module("app.released.members"), adapter)
        _install(owner, name, adapt(owner))


def _install(owner: object, name: str, member: object) -> None:
    """Every change to today's classes and functions is made here, so that tests can undo it."""
    setattr(owner, name, member)


def _rows(table: Mapping[str, Any], module: ModuleType) -> Iterator[tuple[Any, str, Any]]:
    """For each row about `module`: the class or module, the name in it, and the row's value."""
    for key, value in table.items():
        path, _, name = key.partition(":")
        if f"app.{path}" == module.__name__:
            *classes, name = name.split(".")
            yield functools.reduce(getattr, classes, module), name, value


def _add_old_name(owner: type, old: str, new: str) -> None:
    method = vars(owner).get(new)
    if not inspect.isfunction(method):
        get, put = (lambda self: getattr(self, new)), (lambda self, to: setattr(self, new, to))
        _install(owner, old, property(get, put))
        return

    # The new name calls the old one, so that an override or a patch of either takes effect. It
    # does not copy `__isabstractmethod__`, so a subclass may implement just the old one.
    @functools.wraps(method, updated=())
    def call_old(self: object, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, old)(*args, **kwargs)

    _install(owner, old, method)
    _install(owner, new, call_old)


def _with_keywords(function: Callable[..., Any], keywords: Mapping[str, str | None]) -> Any:
    """`function`, taking the released keywords as well, and showing them in its signature."""

    def call(*args: Any, **kwargs: Any) -> Any:
        renamed = {keywords.get(name, name): value for name, value in kwargs.items()}
        return function(*args, **{name: value for name, value in renamed.items() if name})

    async def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    signature, old_name = inspect.signature(function), {new: old for old, new in keywords.items()}
    parameters = [
        each.replace(name=old_name.get(name, name)) for name, each in signature.parameters.items()
    ]
    if flag := old_name.get(None):
        parameters.append(inspect.Parameter(flag, inspect.Parameter.KEYWORD_ONLY, default=False))
    wrapper: Any = call_and_wait if inspect.iscoroutinefunction(function) else call
    functools.update_wrapper(wrapper, function)
    wrapper.__signature__ = signature.replace(parameters=parameters)
    return wrapper
