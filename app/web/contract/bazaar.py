"""Describes a paid call in the form that catalogs index: x402's bazaar extension."""

from typing import Any

from app.sandbox.languages import LANGUAGES, Languages
from app.web.contract import Kind, schema
from tollbox.contract.message import Schema

_ANSWER_FIELDS = 3


def _bare(rule: Schema) -> Schema:
    """The 402 is a header, so it has only the types, and the choices of the required fields."""
    required = rule.get("required", [])
    fields = {name: {"type": each["type"]} for name, each in rule["properties"].items()}
    for name in required:
        if choices := rule["properties"][name].get("enum"):
            fields[name]["enum"] = choices
    return _object(required, **fields)


def _object(required: list[str], **properties: Schema) -> Schema:
    return {"type": "object", "required": required, "properties": properties}


def _listing(
    fixed: dict[str, str], field: str, value: object, rule: Schema, response: Kind
) -> dict[str, Any]:
    """A call is described by the `fixed` words, and by one field whose value fits `rule`."""
    constants = {name: {"type": "string", "const": word} for name, word in fixed.items()}
    answer = schema(response)
    shown = answer["required"][:_ANSWER_FIELDS]
    example = {name: answer["examples"][0][name] for name in shown}
    info = {"input": fixed | {field: value}, "output": {"type": "json", "example": example}}
    trimmed = _bare({"properties": {name: answer["properties"][name] for name in shown}})
    shape = _object(
        ["input"],
        input=_object([*fixed, field], **constants, **{field: rule}),
        output=_object(["type"], type={"type": "string"}, example=trimmed),
    )
    return {"bazaar": {"info": info, "schema": {"$schema": answer["$schema"]} | shape}}


def bazaar(request: Kind, response: Kind, languages: Languages = LANGUAGES) -> dict[str, Any]:
    """The extension for a POST whose body and answer are these messages."""
    fixed = {"type": "http", "method": "POST", "bodyType": "json"}
    rule = schema(request, tuple(languages))
    return _listing(fixed, "body", rule["examples"][0], _bare(rule), response)


def tool_listing(
    tool: str, request: Kind, response: Kind, languages: Languages = LANGUAGES
) -> dict[str, Any]:
    """The same for an MCP tool."""
    fixed = {"type": "mcp", "toolName": tool, "transport": "streamable-http"}
    rule = _bare(schema(request, tuple(languages)))
    return _listing(fixed, "inputSchema", rule, {"type": "object"}, response)
