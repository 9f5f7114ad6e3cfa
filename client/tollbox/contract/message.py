"""How a request or a result is declared, and how its JSON Schema follows from that."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

Schema = dict[str, Any]


class Message(Struct, rename="camel", omit_defaults=True):
    """Its docstring is its schema's description. A field at its default is left out of the JSON."""


class Published(Struct, frozen=True):
    name: str
    examples: tuple[dict[str, Any], ...]


PUBLISHED: dict[type[Struct], Published] = {}
_Kind = TypeVar("_Kind", bound=type[Struct])


def published(name: str, *examples: dict[str, Any]) -> Callable[[_Kind], _Kind]:
    """Gives a message a schema of its own, in `schemas/NAME.json` and in OpenAPI."""

    def register(kind: _Kind) -> _Kind:
        PUBLISHED[kind] = Published(name, examples)
        return kind

    return register


def about(description: str | None = None, **rules: object) -> Meta:
    """`rules` are JSON Schema's keywords. Only the server checks them, so that a client still reads
    the results of a later release."""
    return Meta(description=description, extra_json_schema=rules or None)


CHOICES: list[str] = []
"""As an `enum`: each server fills in those that it has."""
NO_NUL = r"^[^\u0000]*$"
Time = Annotated[str, about(format="date-time")]
Balance = Annotated[float | None, about("Dollars left, when paid from credit.", minimum=0)]
Cursor = Annotated[str | None, about("The cursor of the next page; null on the last.")]
IgnoredFields = Annotated[
    list[str], about("Fields of the request that this route does not have, if there were any.")
]


def schema_of(kind: type[Struct]) -> Schema:
    """In one piece, but for other published messages, which it refers to as `NAME.json`."""
    definitions = msgspec.json.schema(kind)["$defs"]
    names = {each.__name__: about.name for each, about in PUBLISHED.items()}

    def expand(rule: Schema) -> Schema:
        rule = {key: value for key, value in rule.items() if key != "default"}
        if name := rule.pop("$ref", "").rpartition("/")[2]:
            inner = {"$ref": f"{names[name]}.json"} if name in names else fields_of(name)
            return inner | rule
        parts = {key: rule[key] for key in ("items", "additionalProperties") if rule.get(key)}
        rule |= {key: expand(part) for key, part in parts.items()}
        return (
            _joined([expand(each) for each in rule.pop("anyOf")]) | rule
            if "anyOf" in rule
            else rule
        )

    def fields_of(name: str) -> Schema:
        found = {key: value for key, value in definitions[name].items() if key != "title"}
        fields = {key: expand(_without_null(it)) for key, it in found["properties"].items()}
        if "description" in found:
            found["description"] = " ".join(found["description"].split())
        return found | {"properties": fields}

    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": kind.__name__}
    examples = PUBLISHED[kind].examples
    return head | fields_of(kind.__name__) | ({"examples": list(examples)} if examples else {})


def _without_null(rule: Schema) -> Schema:
    """A field whose default is None is left out, and never null."""
    if rule.get("default", ...) is not None or "anyOf" not in rule:
        return rule
    return rule | {"anyOf": [each for each in rule["anyOf"] if each != {"type": "null"}]}


def _joined(choices: list[Schema]) -> Schema:
    """One rule in place of `anyOf`, which many readers of schemas do not follow."""
    if len(choices) == 1:
        return choices[0]
    if any("$ref" in each for each in choices):
        return {"anyOf": choices}
    rules = {key: value for each in choices for key, value in each.items()}
    kinds = [each["type"] for each in choices]
    return rules | {"type": "number" if set(kinds) == {"integer", "number"} else kinds}
