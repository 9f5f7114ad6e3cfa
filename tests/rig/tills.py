"""A service's books from outside, and customers who hang up or try again."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager

import pytest
from sqlalchemy import select

from app.accounting.audit import audit
from app.server import wiring
from app.store.tables import claims
from tests.rig.services import eventually, program


def lottery(seconds=0):
    """A request like no other, whose every run prints something else."""
    wait = f"sleep {seconds}; " if seconds else ""
    return program(f"{wait}echo $SRANDOM$SRANDOM # {secrets.token_hex(4)}", "bash")


def keyed(headers, key="order-1"):
    return headers | {"Idempotency-Key": key}


def verdict(reply):
    return reply.status_code, reply.json().get("code")


def sql(shop, statement):
    with shop.database().engine.begin() as connection:
        found = connection.execute(statement)
        return found.all() if found.returns_rows else None


def claims_of(shop, payer):
    whose = select(claims).where(claims.c.payer == payer.lower())
    return sql(shop, whose.order_by(claims.c.created_at))


def states(shop, payer):
    return [claim.state for claim in claims_of(shop, payer)]


async def first_claim(shop, payer, condition):
    """Waits until the payer's first claim meets `condition`."""
    found = await eventually(lambda: list(filter(condition, claims_of(shop, payer)[:1])), 60)
    return found[0]


async def differences(shop):
    with shop.database() as database:
        async with wiring.chain(shop.settings) as chain:
            return await audit(database, chain, shop.terms.payee)


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]
)
def shared_database_url(request):
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="module")
async def audited_shop(open_shared_shop, shared_database_url):
    """Shared by a module, after which its ledger must agree with the chain."""
    shop = await open_shared_shop(database_url=shared_database_url, slots=8)
    yield shop
    assert await differences(shop) == []


async def balance(shop, key):
    return (await shop.http.get("/api/agents/me", headers=key)).json()["balance"]


async def persist(send):
    """Sends again for as long as the answer is 503."""

    async def answered():
        reply = await send()
        return reply if reply.status_code != 503 else None

    return await eventually(answered, 90)


@asynccontextmanager
async def hanging_up(shop, body, headers, path="/api/execute"):
    """Sends a request, never reads, and drops the connection when the context ends."""
    content = json.dumps(body)
    fields = {"Host": "localhost", "Content-Length": len(content), **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    _, writer = await asyncio.open_connection("127.0.0.1", shop.settings.port)
    writer.write(f"POST {path} HTTP/1.1\r\n{head}\r\n{content}".encode())
    try:
        yield
    finally:
        writer.transport.abort()


async def abandon(shop, runs, payer, body, headers):
    """Pays, and hangs up while the run is held. `runs.may_go.set()` lets it go on."""
    runs.may_go.clear()
    async with hanging_up(shop, body, headers):
        await first_claim(shop, payer, lambda claim: claim.state == "paid")
    await first_claim(shop, payer, lambda claim: claim.attended_by is None)
