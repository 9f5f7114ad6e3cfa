"""/api/agents/me/statement and /withdraw: where a key's money went, and getting it back."""

import functools
from typing import Any

from eth_utils.address import to_checksum_address
from litestar import Response, get, post
from litestar.handlers import BaseRouteHandler

from app.accounting.refunds import Refunds
from app.agents.callers import caller
from app.agents.registry import Agents
from app.agents.statement import as_csv, statement
from app.errors import InvalidError
from app.http.bodies import Incoming, ignored, read_dollars, read_page, read_valid
from app.http.operations import PAGED, Operation
from app.http.paywall import idempotency_key
from app.payments.credit.withdrawals import LEAST
from app.units import UNITS_PER_DOLLAR, dollars

TOPIC = "Keys and credit"
_own = functools.partial(Operation, TOPIC, key="required")
_STATEMENT = _own(
    "readStatement",
    "List your charges, top-ups and withdrawals",
    response="statement",
    query=(*PAGED, "format"),
    description="Newest first. With `format=csv`, the next page is in the `Link` header.",
)
_WITHDRAW = _own(
    "withdraw",
    "Have unspent credit sent back to the wallets that paid for it",
    response="withdrawal",
    request="withdraw-request",
    errors=(409, 503),
    idempotent=True,
    description=f"Each wallet must get at least ${dollars(LEAST)}. Gifts are not paid out.",
)


def routes(agents: Agents, refunds: Refunds, url: str) -> list[BaseRouteHandler]:
    @get("/api/agents/me/statement", operation=_STATEMENT)
    async def read_statement(request: Incoming) -> Response[Any]:
        agent, page = await caller(agents, request), read_page(request)
        asked = "csv" if "text/csv" in request.headers.get("accept", "").lower() else "json"
        if (kind := request.query_params.get("format", asked).lower()) not in ("csv", "json"):
            raise InvalidError("invalid_request", "format must be json or csv.")
        entries, cursor = await statement(agents.database, agent.id, page)
        following = f"{url}{request.url.path}?format={kind}&limit={page.limit}&cursor={cursor}"
        headers = {"link": f'<{following}>; rel="next"'} if cursor else {}
        if kind == "csv":
            return Response(as_csv(entries), media_type="text/csv", headers=headers)
        return Response({"entries": entries, "nextCursor": cursor}, headers=headers)

    @post("/api/agents/me/withdraw", status_code=200, operation=_WITHDRAW)
    async def withdraw_credit(request: Incoming) -> dict[str, Any]:
        agent = await caller(agents, request)
        amount = read_dollars(await read_valid(request, "withdraw-request"), "amount")
        if unknown := ignored(request):  # Else a misspelled amount would withdraw everything.
            message = f"{unknown['ignoredFields'][0]} is not a field: only amount is."
            raise InvalidError("invalid_request", message)
        due = [
            {"wallet": to_checksum_address(each.payer), "amount": each.amount / UNITS_PER_DOLLAR}
            for each in await refunds.withdraw(agent.id, amount, idempotency_key(request))
        ]
        return {"refunds": due, "balance": (await agents.get(agent.id)).describe()["balance"]}

    return [read_statement, withdraw_credit]
