"""A workspace's tool is a function of the workspace. Its other parameters are the tool's arguments,
and its docstring is what a model reads."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Struct

from app.web.contract.unknown_fields import check_unknown
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import InvalidError

_AS_IF_LEFT_OUT = (None, False, "utf-8", "utf8", "UTF-8")

_Function = Callable[..., Awaitable[object]]


class Tool(Struct, frozen=True):
    name: str
    description: str
    arguments: type[Struct]
    function: _Function
    read_only: bool
    refused: tuple[str, ...]
    """Arguments that it lacks, and that would cost data if they were only ignored."""


def tool(*, read_only: bool = False, refused: tuple[str, ...] = ()) -> Callable[[_Function], Tool]:
    def declare(function: _Function) -> Tool:
        _, *parameters = inspect.signature(function).parameters.values()
        fields = [
            (it.name, it.annotation, msgspec.NODEFAULT if it.default is it.empty else it.default)
            for it in parameters
        ]
        arguments = msgspec.defstruct("Arguments", fields, rename="camel")
        name, description = function.__name__.replace("_", "-"), function.__doc__ or ""
        return Tool(name, " ".join(description.split()), arguments, function, read_only, refused)

    return declare


async def use_tool(workspace: Workspace, tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """As /exec does, it takes null for a field that is left out, and checks unknown fields."""
    unknown = check_unknown(arguments, tool.arguments.__struct_encode_fields__)
    given = {name: value for name, value in arguments.items() if value is not None}
    if refused := [name for name in tool.refused if given.get(name) not in _AS_IF_LEFT_OUT]:
        raise InvalidError("invalid_request", f"This tool has no {refused[0]}: use execute.")
    try:
        asked = msgspec.convert(given, tool.arguments, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidError("invalid_request", f"{error}.") from None
    answer: dict[str, Any] = msgspec.to_builtins(
        await tool.function(workspace, **msgspec.structs.asdict(asked))
    )
    return answer | ({"ignoredFields": unknown} if unknown else {})
