"""Turns the OpenAPI document into what the docs page lists."""

from collections.abc import Iterator
from typing import Any

from app.site.openapi import ERRORS
from app.web.contract import bounds
from app.web.replies import JSON
from tollbox.contract.message import Schema


def _name(rule: Schema) -> str | None:
    """The name of the schema that a rule points to, if any."""
    for each in (rule, rule.get("items", {}), *rule.get("anyOf", ())):
        if "$ref" in each:
            return str(each["$ref"].rpartition("/")[2])
    return None


def _kind(rule: Schema) -> str:
    if "enum" in rule:
        return " | ".join(rule["enum"])
    if "const" in rule:
        return str(rule["const"]).lower()
    if "anyOf" in rule:
        return " | ".join(map(_kind, rule["anyOf"]))
    kind = rule.get("type", "object")
    return kind if isinstance(kind, str) else " | ".join(kind)


def _limits(rule: Schema) -> str:
    said = (words.removeprefix("of ") for key, words in bounds(rule).items() if key != "pattern")
    return ", ".join(said)


def _price(operation: Schema) -> str:
    """Such as "$0.02" or "$0.01 to $1000". Empty for what is free."""
    quoted = operation.get("x-payment-info", {}).get("price", {})
    amounts = {quoted[key] for key in ("amount", "min", "max") if key in quoted}
    ordered = sorted({*amounts, *operation.get("x-credit-prices", {}).values()}, key=float)
    return " to ".join(f"${each}" for each in ordered[:1] + ordered[1:][-1:])


def _field(name: str, rule: Schema, required: bool, description: str) -> dict[str, Any]:
    facts = {"name": name, "kind": _kind(rule), "see": _name(rule), "limits": _limits(rule)}
    return facts | {"required": required, "description": description}


def fields(rule: Schema, prefix: str = "") -> Iterator[dict[str, Any]]:
    for name, each in rule.get("properties", {}).items():
        required = name in rule.get("required", ())
        yield _field(prefix + name, each, required, each.get("description", ""))
        yield from fields(each, f"{prefix}{name}.")
        yield from fields(each.get("items", {}), f"{prefix}{name}[].")
        yield from fields(each.get("additionalProperties") or {}, f"{prefix}{name}.*.")


def _body(holder: Schema) -> str | None:
    return _name(holder.get("content", {}).get(JSON, {}).get("schema", {}))


def _operation(method: str, path: str, operation: Schema, schemas: Schema) -> dict[str, Any]:
    request, responses = _body(operation.get("requestBody", {})), operation["responses"]
    parameters = [
        _field(each["name"], each["schema"], False, each["description"]) | {"kind": each["in"]}
        for each in operation.get("parameters", ())
        if each["in"] != "path"
    ]
    security = operation["security"]
    return {
        "id": operation["operationId"],
        "method": method.upper(),
        "path": path,
        "summary": operation["summary"],
        "description": operation.get("description"),
        "price": _price(operation),
        "credit_only": "x-credit-prices" in operation,
        "key": security and ("optional" if {} in security else "required"),
        "fields": [*fields(schemas[request] if request else {}), *parameters],
        "examples": schemas[request]["examples"] if request else [],
        "answer": _body(responses.get("200") or responses["402"]),
        "statuses": [status for status in responses if status.isdigit()],
    }


def outline(document: Schema) -> dict[str, Any]:
    schemas = document["components"]["schemas"]
    topics: dict[str, list[Any]] = {tag["name"]: [] for tag in document["tags"]}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            topics[operation["tags"][0]].append(_operation(method, path, operation, schemas))
    answers = {
        name: rule | {"fields": list(fields(rule))}
        for name, rule in schemas.items()
        if not name.endswith("-request")
    }
    return {"info": document["info"], "topics": topics, "answers": answers, "errors": ERRORS}
