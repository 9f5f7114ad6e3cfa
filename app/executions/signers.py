"""GET /api/signers: the keys that have signed this service's receipts."""

from litestar import Router, get

from app.executions.engine import Engine
from app.executions.offers import TOPIC
from app.store import keys
from app.store.db import Database
from app.units import iso
from app.web.injection import Given, provide
from app.web.operations import Operation
from tollbox.contract.runs import Signer, Signers

RECEIPTS = "receipts"
"""The purpose of these keys."""
_DESCRIBED = Operation(
    TOPIC,
    "listSigners",
    "List the keys that sign receipts",
    Signers,
    description='A request with `"receipt": true` gets a signed statement of what was run.',
)


@get("/api/signers", operation=_DESCRIBED)
async def signers(engine: Given[Engine], database: Given[Database]) -> Signers:
    used = await database.read(lambda db: keys.addresses(db, RECEIPTS))
    key = engine.billing.receipt_key
    listed = [Signer(address, iso(at)) for address, at in used.items()]
    return Signers(key.address if key else "", listed)


def router(engine: Engine, database: Database) -> Router:
    given = provide(engine=engine, database=database)
    return Router("/", route_handlers=[signers], dependencies=given)
