"""The OpenAPI document, made from the routes' own descriptions and the published schemas."""

import re
from typing import Any

from app import VERSION
from app.executions.offers import run_description
from app.sandbox.languages import Languages
from app.store.paging import MAX_PAGE, Page
from app.web import contract
from app.web.contract import Kind
from app.web.operations import Endpoint
from app.web.paywall import MAX_KEY_LENGTH
from app.web.replies import JSON
from tollbox.contract.message import PUBLISHED, Schema
from tollbox.contract.money import dollars
from tollbox.contract.service import PaymentRequired, Refusal

ERRORS = {
    400: "The request is wrong; the message names the field. Nothing was charged.",
    401: "The key is missing, unknown or revoked.",
    402: "Payment is needed, or was refused. Nothing was charged.",
    403: "It belongs to another agent, or is private.",
    404: "There is no such thing.",
    409: "The payment or the `Idempotency-Key` belongs to another request, or a quota is used up.",
    410: "It was paid for, but its result is no longer kept.",
    413: "The request is too large.",
    429: "Too many at once. Wait for `Retry-After` seconds.",
    500: "We failed. It is safe to send the same request again.",
    503: "Busy, or still settling. Send the same request again after `Retry-After` seconds.",
    504: "It could not be served in time. It is safe to send the same request again.",
}
_TEXT = {"type": "string"}
_QUERIES = {
    "limit": {
        "description": "The most to return.",
        "schema": {"type": "integer", "minimum": 1, "maximum": MAX_PAGE, "default": Page().limit},
    },
    "cursor": {"description": "The `nextCursor` of the page before.", "schema": _TEXT},
    "format": {"description": "JSON unless given.", "schema": _TEXT | {"enum": ["json", "csv"]}},
    "agentId": {"description": "Only this agent's.", "schema": _TEXT},
}
_IDEMPOTENCY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any text of your own. A repeat gets the first answer, and costs nothing.",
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

    def __init__(self, languages: Languages) -> None:
        self._languages = tuple(languages)
        self.schemas: dict[str, Schema] = {}

    def content(self, kind: Kind) -> Schema:
        return {"content": {JSON: {"schema": {"$ref": self._pointer(kind)}}}}

    def _pointer(self, kind: Kind) -> str:
        if (name := PUBLISHED[kind].name) not in self.schemas:
            self.schemas[name] = self._linked(contract.schema(kind, self._languages))
        return f"#/components/schemas/{name}"

    def _linked(self, rule: Any) -> Any:
        if isinstance(rule, list):
            return [self._linked(each) for each in rule]
        if not isinstance(rule, dict):
            return rule
        linked = {key: self._linked(each) for key, each in rule.items() if key != "$schema"}
        if "$ref" in rule:
            by_file = {f"{about.name}.json": kind for kind, about in PUBLISHED.items()}
            linked["$ref"] = self._pointer(by_file[rule["$ref"]])
        return linked


def _errors(endpoint: Endpoint) -> list[int]:
    operation = endpoint.operation
    implied = (
        (operation.request, (400, 413)),
        (operation.query or operation.idempotent, (400,)),
        (operation.key != "none", (401,)),
        ("{" in endpoint.path, (404,)),
        (operation.prices, (400, 402, 409, 410, 429)),
    )
    statuses = {status for applies, some in implied if applies for status in some}
    return sorted({*statuses, *operation.errors, 500, 503})


def _responses(endpoint: Endpoint, parts: _Components) -> dict[str, Schema]:
    operation = endpoint.operation
    quote = parts.content(PaymentRequired) | {"headers": {"PAYMENT-REQUIRED": _CHALLENGE}}
    if operation.response is None:
        return {"402": {"description": "The price, and how to pay it."} | quote}
    about = contract.schema(operation.response)["description"]
    done: Schema = {"description": about} | parts.content(operation.response)
    if operation.other_answers:
        return {"200": done} | {
            status: ({} if status == "202" else done) | {"description": meaning}
            for status, meaning in operation.other_answers.items()
        }
    responses = {"200": done} | {
        str(status): {"description": ERRORS[status]} | parts.content(Refusal)
        for status in _errors(endpoint)
    }
    if operation.prices:
        done["headers"] = {"PAYMENT-RESPONSE": _RECEIPT}
        responses["402"] |= quote
    if operation.streams:
        done["content"]["text/event-stream"] = {"schema": _TEXT}
    if "format" in operation.query:
        done["content"]["text/csv"] = {"schema": _TEXT}
    return responses


def _payment_info(prices: tuple[int, ...]) -> Schema:
    least, most = dollars(min(prices)), dollars(max(prices))
    fixed, dynamic = (
        {"mode": "fixed", "amount": most},
        {"mode": "dynamic", "min": least, "max": most},
    )
    price = fixed if least == most else dynamic
    return {"price": price | {"currency": "USD"}, "protocols": [{"x402": {}}]}


def _describe(endpoint: Endpoint, parts: _Components) -> Schema:
    operation, responses = endpoint.operation, _responses(endpoint, parts)
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    parameters += [{"name": name, "in": "query"} | _QUERIES[name] for name in operation.query]
    if operation.idempotent or (operation.response and "402" in responses):
        parameters.append(_IDEMPOTENCY)
    optional = {
        "description": operation.description,
        "parameters": parameters,
        "requestBody": operation.request and {"required": True} | parts.content(operation.request),
        "x-payment-info": operation.prices and _payment_info(operation.prices),
        "x-credit-prices": {tier: dollars(it) for tier, it in operation.credit_prices.items()},
    }
    return {
        "operationId": operation.name,
        "tags": [operation.topic],
        "summary": operation.summary,
        "security": _SECURITY[operation.key],
        **{name: value for name, value in optional.items() if value},
        "responses": responses,
    }


def document(
    url: str, topics: dict[str, list[Endpoint]], guidance: str, languages: Languages
) -> dict[str, Any]:
    parts = _Components(languages)
    paths: dict[str, Schema] = {}
    for endpoints in topics.values():
        for each in endpoints:
            paths.setdefault(each.path, {})[each.method.lower()] = _describe(each, parts)
    key = {"type": "http", "scheme": "bearer", "description": "A key from POST /api/agents."}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Tollbox",
            "version": VERSION,
            "description": run_description(languages),
            "contact": {"url": url},
            "x-guidance": guidance,
        },
        "servers": [{"url": url}],
        "tags": [{"name": topic} for topic in topics],
        "paths": paths,
        "components": {"schemas": parts.schemas, "securitySchemes": {"apiKey": key}},
    }
