"""The contract's JSON Schemas as this server has them, and requests checked against them."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

import jsonschema_rs
import msgspec
from msgspec import Struct

from app.sandbox.languages import LANGUAGES, SPELLINGS, Languages, by_spelling
from app.sandbox.tiers import TIERS
from app.web.contract.unknown_fields import (
    LONGEST_NAME,
    check_not_about_privacy,
    check_query,
    check_unknown,
)
from tollbox.contract.errors import InvalidError
from tollbox.contract.message import Schema, schema_of

_ALIASES = {"utf8": "utf-8"}
_ARTICLES = {
    "integer": "an integer",
    "object": "an object",
    "array": "a list",
    "boolean": "true or false",
    "null": "null",
}
_BOUNDS = {
    "minLength": "not empty",
    "minItems": "not empty",
    "maxLength": "of at most {} characters",
    "maxItems": "of at most {} items",
    "maxProperties": "of at most {} fields",
    "pattern": "matching {}",
    "exclusiveMinimum": "above {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
}
_MOST_NAMED = 20
_CLOSED = ("cases", "files")

M = TypeVar("M", bound=Struct)
Kind = type[Struct]


@functools.cache
def schema(kind: Kind, languages: tuple[str, ...] = tuple(LANGUAGES)) -> Schema:
    found = schema_of(kind)
    for field, choices in {"tier": TIERS, "language": languages}.items():
        if "enum" in found["properties"].get(field, ()):
            found["properties"][field]["enum"] = list(choices)
    return found


@functools.cache
def _validator(kind: Kind, languages: tuple[str, ...]) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema(kind, languages))


def tidy(kind: Kind, fields: dict[str, Any], query: Mapping[str, str]) -> list[str]:
    """Leaves in a request's `fields` those that the schema has, each choice in its plain spelling,
    and returns the names of the first few others. Raises InvalidError."""
    known = schema(kind)["properties"]
    in_query = check_query(query, known)
    if "private" in known and fields.get("private") is not True:
        fix = "posts are never private" if "const" in known["private"] else 'write "private": true'
        given = {**query, **fields}
        check_not_about_privacy({each: given[each] for each in given if each not in known}, fix)
    return list(dict.fromkeys(_tidy(fields, known) + in_query))[:_MOST_NAMED]


def convert(kind: type[M], fields: dict[str, Any], languages: Languages = LANGUAGES) -> M:
    """The request, with the language under its own name. Raises InvalidError."""
    rule = schema(kind, tuple(languages))
    if isinstance(fields.get("language"), str):
        _choose_standard(fields, rule, languages)
        fields["language"] = _language_name(fields["language"], languages)
    try:
        _validator(kind, tuple(languages)).validate(fields)
    except jsonschema_rs.ValidationError as error:
        path = list(error.instance_path)
        missing = getattr(error.kind, "property", None)
        path += [missing] if missing else []
        field = ""
        for part in path:
            if "items" in rule:
                field, rule = f"{field}[{part}]", rule["items"]
            else:
                field = f"{field}.{str(part)[:LONGEST_NAME]}".lstrip(".")
                rule = rule.get("additionalProperties") or rule["properties"][part]
        verb = "is required, and must be" if missing else "must be"
        raise InvalidError("invalid_request", f"{field} {verb} {_allowed(rule)}.") from None
    try:
        return msgspec.convert(fields, kind, strict=False)  # To JSON Schema, 2.0 is an integer.
    except msgspec.ValidationError as error:  # JSON Schema allows numbers that no float holds.
        field = str(error).rpartition("$.")[2].rstrip("`")
        raise InvalidError("invalid_request", f"{field} is out of range.") from None


def _choose_standard(fields: dict[str, Any], rule: Schema, languages: Languages) -> None:
    """A language such as c++17 is C++ with that option."""
    spelling = fields["language"].replace("cpp", "c++").replace("gnu++", "c++")
    options = fields.get("compilerOptions", [])
    for language in (*languages.values(), *SPELLINGS.values()) if spelling[-1:].isdigit() else ():
        if (
            spelling in language.standards
            and "compilerOptions" in rule["properties"]
            and isinstance(options, list)
        ):
            fields |= {
                "language": language.name,
                "compilerOptions": [language.standards[spelling], *options],
            }
            return


def _language_name(spelling: str, languages: Languages) -> str:
    if spelling in languages:
        return spelling
    if language := by_spelling(languages.values()).get(spelling):
        return language.name
    if spelling in SPELLINGS:
        name, installed = SPELLINGS[spelling].name, ", ".join(languages)
        message = f"language {name} is not installed on this server, which has {installed}."
        raise InvalidError("invalid_request", message)
    return spelling


def _tidy(
    fields: dict[str, Any], known: Schema, place: str = "", *, closed: bool = False
) -> list[str]:
    ignored = check_unknown(fields, known, place, closed=closed)
    for name, value in list(fields.items()):
        # Many clients send null for what they leave out.
        if name not in known or (
            value is None and name != "expectedReturn" and "null" not in known[name].get("type", ())
        ):
            del fields[name]
        elif name == "compilerOptions" and isinstance(value, str):  # As other judges take them.
            fields[name] = [value]
        elif name == "checker" and isinstance(value, dict):
            _tidy(value, known[name]["properties"], "checker.", closed=True)
        elif isinstance(value, str) and "enum" in known[name]:
            fields[name] = _ALIASES.get(plain := value.strip().lower(), plain)
        elif isinstance(value, list) and (parts := known[name].get("items", {}).get("properties")):
            for index, item in enumerate(value[: known[name]["maxItems"]]):
                if isinstance(item, dict):
                    inside = _tidy(item, parts, f"{name}[{index}].", closed=name in _CLOSED)
                    ignored += [f"{name}[].{each}" for each in inside]
    return ignored


def _allowed(rule: Schema) -> str:
    if "const" in rule:
        return f"left out. {rule['description']}".rstrip(".")
    if "enum" in rule:
        return f"one of {', '.join(rule['enum'])}"
    kinds = [rule["type"]] if isinstance(rule["type"], str) else rule["type"]
    kind = " or ".join(_ARTICLES.get(kind, f"a {kind}") for kind in kinds)
    return ", ".join([kind, *bounds(rule).values()])


def bounds(rule: Schema) -> dict[str, str]:
    """A field's limits in words, by the schema's keyword."""
    return {key: text.format(rule[key]) for key, text in _BOUNDS.items() if key in rule}
