"""/api/agents/me/statement and /withdraw: where a key's money went, and getting it back."""

import functools
from typing import Any

from eth_utils.address import to_checksum_address
from litestar import Response, Router, get, post

from app.accounting.refunds import Refunds
from app.agents.callers import provide_callers
from app.agents.registry import Agent, Agents
from app.agents.statement import as_csv, statement
from app.payments.credit.withdrawals import LEAST
from app.web.bodies import Incoming, ignored, read_dollars, read_message, read_page
from app.web.injection import Given, provide
from app.web.operations import PAGED, Operation
from app.web.paywall import idempotency_key
from tollbox.contract.errors import InvalidError
from tollbox.contract.keys import Refund, Statement, Withdrawal, WithdrawRequest
from tollbox.contract.money import UNITS_PER_DOLLAR, dollars

TOPIC = "Keys and credit"
_own = functools.partial(Operation, TOPIC, key="required")
_STATEMENT = _own(
    "readStatement",
    "List your charges, top-ups and withdrawals",
    response=Statement,
    query=(*PAGED, "format"),
    description="Newest first. With `format=csv`, the next page is in the `Link` header.",
)
_WITHDRAW = _own(
    "withdraw",
    "Have unspent credit sent back to the wallets that paid for it",
    response=Withdrawal,
    request=WithdrawRequest,
    errors=(409, 503),
    idempotent=True,
    description=f"Each wallet must get at least ${dollars(LEAST)}. Gifts are not paid out.",
)


@get("/api/agents/me/statement", operation=_STATEMENT)
async def read_statement(
    request: Incoming, agent: Given[Agent], agents: Given[Agents], url: Given[str]
) -> Response[Any]:
    page = read_page(request)
    asked = "csv" if "text/csv" in request.headers.get("accept", "").lower() else "json"
    if (kind := request.query_params.get("format", asked).lower()) not in ("csv", "json"):
        raise InvalidError("invalid_request", "format must be json or csv.")
    entries, cursor = await statement(agents.database, agent.id, page)
    following = f"{url}{request.url.path}?format={kind}&limit={page.limit}&cursor={cursor}"
    headers = {"link": f'<{following}>; rel="next"'} if cursor else {}
    if kind == "csv":
        return Response(as_csv(entries), media_type="text/csv", headers=headers)
    return Response(Statement(entries, cursor), headers=headers)


@post("/api/agents/me/withdraw", status_code=200, operation=_WITHDRAW)
async def withdraw_credit(
    request: Incoming, agent: Given[Agent], agents: Given[Agents], refunds: Given[Refunds]
) -> Withdrawal:
    asked = await read_message(request, WithdrawRequest)
    if unknown := ignored(request):  # Else a misspelled amount would withdraw everything.
        raise InvalidError("invalid_request", f"{unknown[0]} is not a field: only amount is.")
    amount = read_dollars(asked.amount, "amount")
    due = [
        Refund(to_checksum_address(each.payer), each.amount / UNITS_PER_DOLLAR)
        for each in await refunds.withdraw(agent.id, amount, idempotency_key(request))
    ]
    return Withdrawal(due, (await agents.get(agent.id)).describe().balance)


def router(agents: Agents, refunds: Refunds, url: str) -> Router:
    given = provide(refunds=refunds, url=url) | provide_callers(agents)
    return Router("/", route_handlers=[read_statement, withdraw_credit], dependencies=given)
