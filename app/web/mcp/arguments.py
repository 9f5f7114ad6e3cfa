"""A tool's arguments as models' APIs describe them, and as models write them."""

from contextlib import suppress
from typing import Any

from app.web.bodies import parse_object
from tollbox.contract.errors import ApiError
from tollbox.contract.message import Schema

# Gemini's function declarations refuse any other keyword.
_PORTABLE = {
    *("type", "description", "enum", "required", "default", "minimum", "maximum"),
    *("minLength", "maxLength", "maxItems"),
}


def portable(rule: Schema) -> Schema:
    """The schema with only the keywords that every host takes. The server checks the whole."""
    if "anyOf" in rule:  # An optional value: hosts leave it out, and need no null.
        rule = rule["anyOf"][0] | rule
    kept = {key: value for key, value in rule.items() if key in _PORTABLE and value is not None}
    if "items" in rule:
        kept["items"] = portable(rule["items"])
    if "properties" in rule:
        kept["properties"] = {name: portable(each) for name, each in rule["properties"].items()}
    return kept


def unquoted(arguments: dict[str, Any], rule: Schema) -> dict[str, Any]:
    """Reads a number, list or object that was sent as JSON in a string, as hosts often do."""
    for name, value in arguments.items():
        if not isinstance(value, str):
            continue
        each = rule["properties"].get(name)
        if portable(each)["type"] != "string" if each else value.lstrip().startswith(("[", "{")):
            with suppress(ApiError):  # It stays a string, which the schema's check then refuses.
                parsed = parse_object(f'{{"value":{value.strip() or "null"}}}'.encode()) or {}
                arguments[name] = parsed["value"] if len(parsed) == 1 else value
    return arguments
