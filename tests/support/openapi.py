"""Compares a service with its OpenAPI document."""

import re
from unittest import mock

import jsonschema_rs
from eth_account import Account
from sqlalchemy import update

from app.server import application
from app.store.tables import claims
from harness.services import program, sql
from harness.wallets import PRICE
from tests.support.schemas import published

_NOT_JSON = r"/(|api/results/.*|docs|[wp]/.*|\(preview\)|static/.*|llms\.txt|metrics|openapi\.json)"


def operations(document):
    return {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def validate(document, rule, value):
    whole = rule | {"components": document["components"]}
    jsonschema_rs.Draft202012Validator(whole, validate_formats=True).validate(value)


class CheckedCaller:
    """Calls routes, and validates each answer against the document."""

    def __init__(self, service, document):
        self.service, self.document = service, document
        self.unvisited = set(operations(document))

    @classmethod
    async def of(cls, service):
        return cls(service, (await service.http.get("/openapi.json")).json())

    async def __call__(self, route, status=200, body=None, headers=None, **ids):
        method, path = route.split()
        reply = await self.service.http.request(
            method, path.format(**ids), json=body, headers=headers
        )
        assert reply.status_code == status, reply.text
        promised = operations(self.document)[route]["responses"]
        rule = promised[str(status)]["content"][reply.headers["content-type"]]["schema"]
        validate(self.document, rule, reply.json())
        if str(status) == min(promised):
            self.unvisited.discard(route)
        return reply.json()


async def start_and_list_routes(start, **settings):
    """A service, and the routes that it really serves, but for the site's pages and files."""
    built, build = [], application.application

    def build_and_keep(*arguments, **options):
        built.append(build(*arguments, **options))
        return built[-1]

    refund_wallet = Account.create()
    with mock.patch.object(application, "application", build_and_keep):
        service = await start(refund_key=refund_wallet.key.hex(), **settings)
    service.chain.mint(refund_wallet.address, 1_000_000)
    return service, {
        f"{method} {route.path_format}"
        for route in built[0].routes
        for method in route.methods - {"HEAD", "OPTIONS"}
        if not re.fullmatch(_NOT_JSON, route.path_format)
    }


async def call_core_routes(call):
    """Calls each route that every service has. Returns a new agent's id, and its key's header."""
    wallet = call.service.wallet()
    for route, operation in operations(call.document).items():
        if route.startswith("GET") and "{" not in route and not operation["security"]:
            await call(route, int(min(operation["responses"])))

    await call("POST /api/execute", 402, program("1"))
    await call("POST /api/execute", 400, program("1", "cobol"))
    await call("POST /api/execute", 200, program("import nothing"), wallet.pay())
    await call("POST /mcp", 200, published("mcp-message")["examples"][0])
    agent = await call("POST /api/agents", 200, {"name": "tester"}, wallet.pay(5 * PRICE))
    key = {"Authorization": f"Bearer {agent['apiKey']}"}
    await call("POST /api/agents/topup", 200, {"amount": 1}, key | wallet.pay(1_000_000))
    fusion, job = (
        "POST /compat/sandboxfusion/{apiKey}/run_code",
        {"code": "1", "language": "python"},
    )
    await call(fusion, 200, job, apiKey=agent["apiKey"])
    await call(fusion, 401, job, apiKey="tb_unknown")
    await call("GET /api/wallets/{address}", address=wallet.address)
    await call("GET /api/agents/me", 401)
    await call("GET /api/agents/me", headers=key)
    await call("PATCH /api/agents/me", 200, {"private": False}, key)
    sql(call.service, update(claims).values(check_at=None))  # As if the payments were confirmed.
    await call("POST /api/agents/me/withdraw", 200, {"amount": 0.1}, key)
    await call("GET /api/agents/me/statement", headers=key)
    rotated = await call("POST /api/agents/rotate", headers=key)
    return agent["agentId"], {"Authorization": f"Bearer {rotated['apiKey']}"}
