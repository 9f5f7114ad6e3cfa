"""What a feature writes to offer tools: a `ToolServer`, whose tools are functions of a call."""

from collections.abc import Awaitable, Callable
from typing import Any, Self

import msgspec
from msgspec import Struct

from app.web.bodies import Incoming
from app.web.delivery import End
from tollbox.contract.message import Schema


class Text(Struct, tag="text"):
    text: str

    @classmethod
    def as_json(cls, facts: object) -> Self:
        return cls(msgspec.json.encode(facts).decode())


class Image(Struct, tag="image", rename="camel"):
    data: str
    """In base64."""
    mime_type: str


class ResourceLink(Struct, tag="resource_link"):
    name: str
    uri: str


class ToolResult(Struct):
    content: list[Text | Image | ResourceLink]
    structured_content: dict[str, Any] | None = None
    is_error: bool = False
    meta: dict[str, Any] | None = None


class ToolCall:
    def __init__(self, request: Incoming, arguments: dict[str, Any]) -> None:
        self.request, self.arguments = request, arguments
        self.meta: dict[str, Any] = {}
        self._listener: End | None = None
        self._has_ended = False

    def on_end(self, listener: End) -> None:
        """Tells `listener` when the client has its answer, or has cancelled or hung up."""
        self._listener = listener
        if self._has_ended:
            listener()

    def end(self, *, delivered: bool = False) -> None:
        """The tool is not stopped: it runs to its end whether or not anyone waits."""
        self._has_ended = True
        if self._listener:
            self._listener(delivered=delivered)


class McpTool(Struct, frozen=True):
    name: str
    description: str
    input_schema: Schema
    use: Callable[[ToolCall], Awaitable[ToolResult]]
    """It checks the arguments itself, and a refusal is a result."""
    title: str | None = None
    hints: dict[str, bool] | None = None
    """MCP's tool annotations."""


class ToolServer(Struct, frozen=True):
    name: str
    title: str
    tools: list[McpTool]
    instructions: str | None = None
    website_url: str | None = None
    read_resource: Callable[[str], Awaitable[bytes]] | None = None
    """Takes the URI of a `ResourceLink`. Raises ApiError."""
