"""The OpenAPI document, made from the table of operations and the published schemas."""

import re
from typing import Any

from app import VERSION
from app.api import contract
from app.api.contract import Schema
from app.api.discovery.operations import Operation, by_topic
from app.api.offers import RUN_DESCRIPTION
from app.api.replies import JSON
from app.api.till import MAX_KEY_LENGTH
from app.settings import Settings, dollars
from app.store.paging import MAX_PAGE, Page

REFUSALS = {
    400: "The request is wrong; the message names the field. Nothing was charged.",
    401: "The key is missing, unknown or revoked.",
    402: "Payment is needed, or was refused. Nothing was charged.",
    403: "It belongs to another agent, or is private.",
    404: "There is no such thing.",
    409: "The payment or the `Idempotency-Key` belongs to another request, or a thread is full.",
    410: "It was paid for, but its result is no longer kept.",
    413: "The request is too large.",
    429: "Too many at once. Wait for `Retry-After` seconds.",
    500: "We failed. It is safe to send the same request again.",
    503: "Busy, or still settling. Send the same request again after `Retry-After` seconds.",
}
_TEXT = {"type": "string"}
_QUERIES = {
    "limit": {
        "description": "The most to return.",
        "schema": {"type": "integer", "minimum": 1, "maximum": MAX_PAGE, "default": Page().limit},
    },
    "cursor": {"description": "The `nextCursor` of the page before.", "schema": _TEXT},
    "agentId": {"description": "Only this agent's.", "schema": _TEXT},
}
_IDEMPOTENCY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any text of your own. A repeat returns the first result, and costs nothing.",
    "schema": _TEXT | {"maxLength": MAX_KEY_LENGTH},
}
_CHALLENGE = {"description": "Base64 of the x402 version 2 challenge.", "schema": _TEXT}
_RECEIPT = {"description": "Base64 of the receipt, when paid through x402.", "schema": _TEXT}
_SECURITY: dict[str, list[Schema]] = {
    "none": [],
    "optional": [{"apiKey": []}, {}],
    "required": [{"apiKey": []}],
}


class _Components:
    """Collects the schemas that the document mentions, and those that they mention."""

    def __init__(self) -> None:
        self.schemas: dict[str, Schema] = {}

    def content(self, name: str) -> Schema:
        return {"content": {JSON: {"schema": {"$ref": self._pointer(name)}}}}

    def _pointer(self, name: str) -> str:
        if name not in self.schemas:
            self.schemas[name] = self._linked(contract.schema(name))
        return f"#/components/schemas/{name}"

    def _linked(self, rule: Any) -> Any:
        if isinstance(rule, list):
            return [self._linked(each) for each in rule]
        if not isinstance(rule, dict):
            return rule
        linked = {key: self._linked(each) for key, each in rule.items() if key != "$schema"}
        if "$ref" in rule:
            linked["$ref"] = self._pointer(rule["$ref"].removesuffix(".json"))
        return linked


def _refusals(operation: Operation) -> list[int]:
    implied = (
        (operation.request, (400, 413)),
        (operation.query, (400,)),
        (operation.key != "none", (401,)),
        ("{" in operation.route, (404,)),
        (operation.prices, (400, 402, 409, 410, 429)),
    )
    statuses = {status for applies, some in implied if applies for status in some}
    return sorted({*statuses, *operation.refusals, 500, 503})


def _responses(operation: Operation, parts: _Components) -> dict[str, Schema]:
    quote = parts.content("payment-required") | {"headers": {"PAYMENT-REQUIRED": _CHALLENGE}}
    if operation.response is None:
        return {"402": {"description": "The price, and how to pay it."} | quote}
    about = contract.schema(operation.response)["description"]
    done: Schema = {"description": about} | parts.content(operation.response)
    if operation.response == "health":
        return {"200": done, "503": done | {"description": "It would not; `reason` says why."}}
    if operation.name == "mcp":
        refused = done | {"description": "The transport refused the message."}
        return {
            "200": done,
            "202": {"description": "A notification was taken."},
            "default": refused,
        }
    responses = {"200": done} | {
        str(status): {"description": REFUSALS[status]} | parts.content("error")
        for status in _refusals(operation)
    }
    if operation.prices:
        done["headers"] = {"PAYMENT-RESPONSE": _RECEIPT}
        responses["402"] |= quote
    if operation.name == "execute":
        done["content"]["text/event-stream"] = {"schema": _TEXT}
    return responses


def _payment_info(prices: tuple[int, ...]) -> Schema:
    least, most = dollars(min(prices)), dollars(max(prices))
    fixed, dynamic = (
        {"mode": "fixed", "amount": most},
        {"mode": "dynamic", "min": least, "max": most},
    )
    price = fixed if least == most else dynamic
    return {"price": price | {"currency": "USD"}, "protocols": [{"x402": {}}]}


def _describe(operation: Operation, topic: str, parts: _Components) -> Schema:
    responses = _responses(operation, parts)
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        for name in re.findall(r"{(\w+)}", operation.route)
    ]
    parameters += [{"name": name, "in": "query"} | _QUERIES[name] for name in operation.query]
    if operation.response and "402" in responses:
        parameters.append(_IDEMPOTENCY)
    optional = {
        "description": operation.description,
        "parameters": parameters,
        "requestBody": operation.request and {"required": True} | parts.content(operation.request),
        "x-payment-info": operation.prices and _payment_info(operation.prices),
    }
    return {
        "operationId": operation.name,
        "tags": [topic],
        "summary": operation.summary,
        "security": _SECURITY[operation.key],
        **{name: value for name, value in optional.items() if value},
        "responses": responses,
    }


def document(settings: Settings, guidance: str) -> dict[str, Any]:
    parts, topics = _Components(), by_topic(settings)
    paths: dict[str, Schema] = {}
    for topic, operations in topics.items():
        for operation in operations:
            method, path = operation.route.split()
            paths.setdefault(path, {})[method.lower()] = _describe(operation, topic, parts)
    key = {"type": "http", "scheme": "bearer", "description": "A key from POST /api/agents."}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Tollbox",
            "version": VERSION,
            "description": RUN_DESCRIPTION,
            "contact": {"url": settings.url},
            "x-guidance": guidance,
        },
        "servers": [{"url": settings.url}],
        "tags": [{"name": topic} for topic in topics],
        "paths": paths,
        "components": {"schemas": parts.schemas, "securitySchemes": {"apiKey": key}},
    }
