"""Describes a paid call in the form that catalogs index: x402's bazaar extension."""

from typing import Any

from app.http.contract import Schema, schema
from app.sandbox.languages import LANGUAGES, Languages


def _bare(rule: Schema) -> Schema:
    """Clients echo the 402 back in a header, so it has only the types and the choices."""
    kept: Schema = {key: rule[key] for key in ("type", "enum", "required") if key in rule}
    if "properties" in rule:
        kept["properties"] = {name: _bare(each) for name, each in rule["properties"].items()}
    return kept


def _object(required: list[str], **properties: Schema) -> Schema:
    return {"type": "object", "required": required, "properties": properties}


def _listing(
    fixed: dict[str, str], field: str, value: object, rule: Schema, response: str
) -> dict[str, Any]:
    """A call is described by the `fixed` words, and by one field whose value fits `rule`."""
    constants = {name: {"type": "string", "const": word} for name, word in fixed.items()}
    answer = schema(response)
    info = {
        "input": fixed | {field: value},
        "output": {"type": "json", "example": answer["examples"][0]},
    }
    # The whole 402 header should fit the 4 KiB that proxies keep for it.
    always = {name: answer["properties"][name] for name in answer["required"]}
    trimmed = _bare(answer | {"properties": always})
    shape = _object(
        ["input"],
        input=_object([*fixed, field], **constants, **{field: rule}),
        output=_object(["type"], type={"type": "string"}, example=trimmed),
    )
    return {"bazaar": {"info": info, "schema": {"$schema": answer["$schema"]} | shape}}


def bazaar(request: str, response: str, languages: Languages = LANGUAGES) -> dict[str, Any]:
    """The extension for a POST whose body and answer fit the schemas with these names."""
    fixed = {"type": "http", "method": "POST", "bodyType": "json"}
    rule = schema(request, tuple(languages))
    return _listing(fixed, "body", rule["examples"][0], _bare(rule), response)


def tool_listing(
    tool: str, request: str, response: str, languages: Languages = LANGUAGES
) -> dict[str, Any]:
    """The same for an MCP tool."""
    fixed = {"type": "mcp", "toolName": tool, "transport": "streamable-http"}
    rule = _bare(schema(request, tuple(languages)))
    return _listing(fixed, "inputSchema", rule, {"type": "object"}, response)
