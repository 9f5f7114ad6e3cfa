"""Reading a service's ledger from outside, and clients that hang up or retry."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager

import pytest
from sqlalchemy import select, update

from app.accounting.audit import audit
from app.payments.credit.accounts import CREDIT
from app.payments.credit.credit_payment import CreditFunds
from app.payments.ledger.claims import Ledger
from app.server import wiring
from app.store.replicas import Replica
from app.store.results import Results
from app.store.tables import claims
from harness.services import eventually, program, sql


def unique_program(seconds=0):
    """A request like no other, whose every run prints something else."""
    wait = f"sleep {seconds}; " if seconds else ""
    return program(f"{wait}echo $SRANDOM$SRANDOM # {secrets.token_hex(4)}", "bash")


def keyed(headers, key="order-1"):
    return headers | {"Idempotency-Key": key}


def repeatable(payment):
    """With a key of its own, without which a payment is refused when it is sent again."""
    return keyed(payment, secrets.token_hex(16))


def status_and_code(reply):
    return reply.status_code, reply.json().get("code")


def claims_of(service, payer):
    whose = select(claims).where(claims.c.payer == payer.lower())
    return sql(service, whose.order_by(claims.c.created_at))


def states(service, payer):
    return [claim.state for claim in claims_of(service, payer)]


async def first_claim(service, payer, condition):
    """Waits until the payer's first claim meets `condition`."""
    found = await eventually(lambda: list(filter(condition, claims_of(service, payer)[:1])), 60)
    return found[0]


async def differences(service):
    with service.database() as database:
        async with wiring.chain(service.settings) as chain:
            return [each.text for each in await audit(database, chain, service.terms.payee)]


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]
)
def shared_database_url(request):
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="module")
async def audited_service(start_shared_service, shared_database_url):
    """Shared by a module, after which its ledger must agree with the chain."""
    service = await start_shared_service(database_url=shared_database_url, slots=8)
    yield service
    assert await differences(service) == []


async def balance(service, key):
    return (await service.http.get("/api/agents/me", headers=key)).json()["balance"]


async def persist(send):
    """Sends again for as long as the answer is 503."""

    async def answered():
        reply = await send()
        return reply if reply.status_code != 503 else None

    return await eventually(answered, 90)


@asynccontextmanager
async def hanging_up(service, body, headers, path="/api/execute"):
    """Sends a request, never reads, and drops the connection when the context ends."""
    content = json.dumps(body)
    fields = {"Host": "localhost", "Content-Length": len(content), **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    _, writer = await asyncio.open_connection("127.0.0.1", service.settings.port)
    writer.write(f"POST {path} HTTP/1.1\r\n{head}\r\n{content}".encode())
    try:
        yield
    finally:
        writer.transport.abort()


async def abandon(service, runs, payer, body, headers):
    """Pays, and hangs up while the run is held. `runs.may_go.set()` lets it go on."""
    runs.may_go.clear()
    async with hanging_up(service, body, headers):
        await first_claim(service, payer, lambda claim: claim.state == "paid")
    await first_claim(service, payer, lambda claim: claim.attended_by is None)


def run_of(reply):
    """A result as it was stored, without what each answer adds."""
    assert reply.status_code == 200, reply.text
    return as_stored(reply.json())


def as_stored(result):
    added = ("repeated", "ranAt", "balance")
    return {name: value for name, value in result.items() if name not in added}


def age(service, payer, seconds):
    """Moves the payer's claims that far into the past."""
    times = {name: claims.c[name] - seconds for name in ("created_at", "stored_at")}
    sql(service, update(claims).where(claims.c.payer == payer.lower()).values(times))


def ledger_of(service, database):
    """As another replica would have it."""
    results = Results(database, 1, wiring.result_budget(service.settings))
    replica = Replica(database, service.settings.data_dir)
    return Ledger(database, replica, results, {CREDIT: CreditFunds()})
