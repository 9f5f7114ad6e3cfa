"""The published JSON Schemas, and requests checked against them."""

import functools
import re
from pathlib import Path
from typing import Any

import jsonschema_rs
import msgspec

from app.errors import InvalidError
from app.sandbox.languages import LANGUAGES, SPELLINGS
from app.sandbox.tiers import TIERS

_PACKAGE = Path(__file__).parent.parent
# A wheel has them inside the package; a checkout has them beside it.
FOLDER = _PACKAGE / "schemas" if (_PACKAGE / "schemas").exists() else _PACKAGE.parent / "schemas"
_TABLES = {"tier": list(TIERS), "language": list(LANGUAGES)}
_ALIASES = {spelling: each.name for spelling, each in SPELLINGS.items()}
_ALIASES |= {"utf8": "utf-8"}
_ARTICLES = {"object": "an object", "array": "a list", "boolean": "true or false", "null": "null"}

Schema = dict[str, Any]


@functools.cache
def schema(name: str) -> Schema:
    found: Schema = msgspec.json.decode((FOLDER / f"{name}.json").read_bytes())
    for field, choices in _TABLES.items():
        if "enum" in found["properties"].get(field, ()):
            found["properties"][field]["enum"] = choices
    return found


@functools.cache
def _validator(name: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema(name))


def check(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Returns `fields`, with each choice in its plain spelling. Raises InvalidError."""
    _tidy(fields, schema(name))
    try:
        _validator(name).validate(fields)
    except jsonschema_rs.ValidationError as error:
        path = list(error.instance_path)
        missing = getattr(error.kind, "property", None)
        path += [missing] if missing else []
        rule = schema(name)
        for part in path:
            rule = rule["items"] if isinstance(part, int) else rule["properties"][part]
        field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
        verb = "is required, and must be" if missing else "must be"
        raise InvalidError("invalid_request", f"{field} {verb} {_allowed(rule)}.") from None
    return fields


def _tidy(fields: dict[str, Any], rule: Schema) -> None:
    known = rule["properties"]
    for name, value in list(fields.items()):
        if name not in known:
            _check_not_misspelled(name, known)
        elif value is None:
            del fields[name]  # Many clients send null for what they leave out.
        elif isinstance(value, str) and "enum" in known[name]:
            fields[name] = _ALIASES.get(plain := value.strip().lower(), plain)
        elif isinstance(value, list) and "items" in known[name]:
            for item in value[: known[name]["maxItems"]]:
                if isinstance(item, dict):
                    _tidy(item, known[name]["items"])


def _check_not_misspelled(name: str, known: Schema) -> None:
    """Other fields are ignored, but ignoring one of these would sell the wrong result."""
    plain = re.sub("(?<=^timeout).*|[-_ ]", "", name[:40].lower())
    for meant in known:
        if plain in (meant.lower(), meant.lower().removesuffix("secs")):
            raise InvalidError("invalid_request", f"{name[:40]} is not a field: write {meant}.")


def _allowed(rule: Schema) -> str:
    if "enum" in rule:
        return f"one of {', '.join(rule['enum'])}"
    kinds = [rule["type"]] if isinstance(rule["type"], str) else rule["type"]
    bounds = {
        "minLength": "not empty",
        "maxLength": "of at most {} characters",
        "maxItems": "of at most {} items",
        "pattern": "matching {}",
        "exclusiveMinimum": "above {}",
        "minimum": "at least {}",
        "maximum": "at most {}",
    }
    words = [" or ".join(_ARTICLES.get(kind, f"a {kind}") for kind in kinds)]
    return ", ".join(
        words + [text.format(rule[key]) for key, text in bounds.items() if key in rule]
    )
