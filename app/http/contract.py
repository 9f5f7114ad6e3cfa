"""The published JSON Schemas, and requests checked against them."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema_rs
import msgspec

from app.errors import InvalidError
from app.http.privacy import asks_for_privacy
from app.sandbox.languages import LANGUAGES, SPELLINGS, Languages, by_spelling
from app.sandbox.tiers import TIERS

_PACKAGE = Path(__file__).parent.parent
# A wheel has them inside the package; a checkout has them beside it.
FOLDER = _PACKAGE / "schemas" if (_PACKAGE / "schemas").exists() else _PACKAGE.parent / "schemas"
_ALIASES = {"utf8": "utf-8"}
_ARTICLES = {"object": "an object", "array": "a list", "boolean": "true or false", "null": "null"}
MOST_NAMED, LONGEST_NAME = 20, 40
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
_IN_OTHER_GRADERS = {
    "stdin": ("in", "input"),
    "expectedOutput": (
        *("out", "output", "stdout", "expected", "expectedstdout"),
        *("answer", "result", "target"),
    ),
}

Schema = dict[str, Any]


@functools.cache
def schema(name: str, languages: tuple[str, ...] = tuple(LANGUAGES)) -> Schema:
    found: Schema = msgspec.json.decode((FOLDER / f"{name}.json").read_bytes())
    for field, choices in {"tier": TIERS, "language": languages}.items():
        if "enum" in found["properties"].get(field, ()):
            found["properties"][field]["enum"] = list(choices)
    return found


@functools.cache
def _validator(name: str, languages: tuple[str, ...]) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema(name, languages))


def check(name: str, fields: dict[str, Any], languages: Languages = LANGUAGES) -> dict[str, Any]:
    """Returns `fields`, with each choice in its plain spelling. Raises InvalidError."""
    rule = schema(name, tuple(languages))
    _tidy(fields, rule)
    if "language" in rule["properties"] and isinstance(fields.get("language"), str):
        fields["language"] = _language_name(fields["language"], languages)
    try:
        _validator(name, tuple(languages)).validate(fields)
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
    return fields


def unknown_fields(name: str, fields: dict[str, Any]) -> list[str]:
    """The first few in a valid request that its schema does not have."""

    def found(given: dict[str, Any], known: Schema, prefix: str) -> Iterator[str]:
        for field, value in given.items():
            if field not in known:
                yield prefix + field[:LONGEST_NAME]
            elif "properties" in (item := known[field].get("items", {})):
                for each in value:
                    yield from found(each, item["properties"], f"{field}[].")

    return list(dict.fromkeys(found(fields, schema(name)["properties"], "")))[:MOST_NAMED]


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


def _tidy(fields: dict[str, Any], rule: Schema) -> None:
    known = rule["properties"]
    for name, value in list(fields.items()):
        if name not in known:
            _check_not_misspelled(name, known)
            if "private" in known and fields.get("private") is not True:
                _check_not_about_privacy(name, value, known["private"])
        elif value is None:
            del fields[name]  # Many clients send null for what they leave out.
        elif isinstance(value, str) and "enum" in known[name]:
            fields[name] = _ALIASES.get(plain := value.strip().lower(), plain)
        elif isinstance(value, list) and "properties" in known[name].get("items", ()):
            for item in value[: known[name]["maxItems"]]:
                if isinstance(item, dict):
                    _tidy(item, known[name]["items"])


def _check_not_misspelled(name: str, known: Schema) -> None:
    """Other fields are ignored, but ignoring one of these would sell the wrong result."""
    plain = re.sub("(?<=^timeout).*|[-_ ]", "", name[:LONGEST_NAME].lower())
    is_case = "expectedOutput" in known
    for meant in known:
        others = _IN_OTHER_GRADERS.get(meant, ()) if is_case else ()
        if plain in (meant.lower(), meant.lower().removesuffix("secs"), *others):
            message = f"{name[:LONGEST_NAME]} is not a field: write {meant}."
            raise InvalidError("invalid_request", message)


def _check_not_about_privacy(name: str, value: object, private: Schema) -> None:
    """Ignoring a wish for privacy would publish what its sender meant to keep."""
    if asks_for_privacy(name := name[:LONGEST_NAME], value):
        fix = "posts are never private" if "const" in private else 'write "private": true'
        message = f"{name} is not a field, and this would be published: {fix}."
        raise InvalidError("invalid_request", message)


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
