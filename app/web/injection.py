"""How a router hands its feature's objects to its handlers, by the names of their parameters."""

from typing import TypeAlias, TypeVar

from litestar.di import NamedDependency, Provide
from litestar.params import SkipValidation

T = TypeVar("T")
Given: TypeAlias = NamedDependency[SkipValidation[T]]


def provide(**objects: object) -> dict[str, Provide]:
    """Litestar starts a task for each if a handler takes several, so a paid call takes one."""
    return {name: _constant(each) for name, each in objects.items()}


def _constant(value: object) -> Provide:
    return Provide(lambda: value, sync_to_thread=False)
