"""GET /api/signers: the keys that have signed this service's receipts."""

from litestar import get
from litestar.handlers import BaseRouteHandler

from app.executions.engine import Engine
from app.executions.offers import TOPIC
from app.store import keys
from app.store.db import Database
from app.units import iso
from app.web.operations import Operation
from tollbox.contract.runs import Signer, Signers

RECEIPTS = "receipts"
"""The purpose of these keys."""
_DESCRIBED = Operation(
    TOPIC,
    "listSigners",
    "List the keys that sign receipts",
    "signers",
    description='A request with `"receipt": true` gets a signed statement of what was run.',
)


def route(engine: Engine, database: Database) -> BaseRouteHandler:
    @get("/api/signers", operation=_DESCRIBED)
    async def signers() -> Signers:
        used = await database.read(lambda db: keys.addresses(db, RECEIPTS))
        key = engine.billing.receipt_key
        listed = [Signer(address, iso(at)) for address, at in used.items()]
        return Signers(key.address if key else "", listed)

    return signers
