"""The tool `execute`: arguments become an order, and a sale becomes a result."""

import asyncio
import functools
from typing import Any

import msgspec

from app.concurrency import in_thread_if
from app.executions.engine import Engine
from app.executions.mcp.links import result_url
from app.executions.mcp.tool_result import present
from app.executions.offers import TOOL, run_description
from app.executions.paid_request import validate
from app.executions.request import CheckedRun
from app.executions.run_orders import prepare_paid_call
from app.payments.payment import Receipts
from app.payments.purchase import Sale
from app.sandbox.tiers import usual_tier
from app.web import contract, replies
from app.web.bodies import ignored
from app.web.checkout import Checkout
from app.web.contract.offered_tiers import fill_in_tier, narrowed
from app.web.mcp.arguments import portable, unquoted
from app.web.mcp.tool_server import McpTool, Text, ToolCall, ToolResult
from app.web.paywall import Paywall, answer_body, is_unpaid, please_pay
from app.web.spool import LARGE
from tollbox.contract.errors import InvalidError, UnpaidError
from tollbox.contract.money import dollars
from tollbox.contract.runs import ExecuteRequest
from tollbox.contract.x402.offer import Offer

PAYMENT, RECEIPT = "x402/payment", "x402/payment-response"
# Most clients set their headers once for all calls, so a call can carry its own key.
IDEMPOTENCY = "tollbox/idempotency-key"


class PaidCall:
    def __init__(
        self, paywall: Paywall, engine: Engine, offers: dict[str, Offer], url: str
    ) -> None:
        self._paywall, self._engine, self._offers, self._url = paywall, engine, offers, url

    def as_tool(self, about_sandbox: str) -> McpTool:
        languages, tiers = self._engine.languages, self._offers
        schema = narrowed(portable(contract.schema(ExecuteRequest, tuple(languages))), tiers)
        schema["properties"]["tier"]["default"] = usual_tier(tiers)
        description = f"{run_description(languages)}\n\n{about_sandbox}"
        hints = {"destructiveHint": False, "openWorldHint": False}
        return McpTool(TOOL, description, schema, self._execute, "Run code", hints)

    async def _execute(self, call: ToolCall) -> ToolResult:
        offer, checkout = next(iter(self._offers.values())), None
        is_buyer = call.meta.get(PAYMENT) is not None or not is_unpaid(call.request)
        try:
            if not call.arguments and not is_buyer:
                raise please_pay(offer)
            run = await validate(call.request, call.arguments, self._engine.languages, self._adapt)
            offer = self._offers[run.tier.name]
            if not is_buyer:
                raise please_pay(offer)
            checkout = await self._buy(call, run, offer)
            call.on_end(checkout.end)
            result = await asyncio.shield(checkout.answer)
        except Exception as error:
            result = self._refusal(error, offer)
        if checkout and (receipt := checkout.receipt(2)):
            result.meta = {RECEIPT: receipt}
        return result

    def _adapt(self, arguments: dict[str, Any]) -> None:
        unquoted(arguments, contract.schema(ExecuteRequest))
        arguments["tier"] = arguments.get("tier") or None  # Models send "" for what they omit.
        fill_in_tier(arguments, self._offers)

    async def _buy(self, call: ToolCall, run: CheckedRun, offer: Offer) -> Checkout[ToolResult]:
        if not isinstance(key := call.meta.get(IDEMPOTENCY), str | None):
            raise InvalidError("invalid_request", f"{IDEMPOTENCY} must be a string.")
        order = await prepare_paid_call(self._engine, call.request, run, offer.price)
        payment = await self._paywall.payment(call.request, offer, call.meta.get(PAYMENT))
        assert payment is not None
        as_result = functools.partial(self._as_result, ignored(call.request))
        return self._paywall.checkout(call.request, order, payment, as_result, key)

    async def _as_result(self, unknown: list[str], sale: Sale, payment: Receipts) -> ToolResult:
        def make() -> ToolResult:
            run = msgspec.json.decode(answer_body(sale, payment, unknown))
            return present(run, result_url(self._url, sale.claim.id, sale.body))

        return await in_thread_if(len(sale.body) > LARGE, make)

    def _refusal(self, cause: Exception, offer: Offer) -> ToolResult:
        error = replies.as_api_error(cause)
        if not isinstance(error, UnpaidError):
            wait = {"retryAfter": error.retry_after} if error.retry_after else {}
            facts = error.describe() | wait
            return ToolResult([Text.as_json(facts)], facts, is_error=True)
        advice = error.message
        if error.code == "payment_required":
            advice = (
                f"A run costs ${dollars(offer.price)}: if this host cannot pay through "
                f"x402, buy a key with POST {self._url}/api/agents (see {self._url}/llms.txt) "
                "and add `Authorization: Bearer KEY` to this server's headers; or connect "
                f"through `tollbox mcp --url {self._url}`, which pays from a wallet."
            )
        # x402 has the terms as the first text, so the sentence for a model leads them.
        facts = {"message": advice} | self._paywall.challenge(offer, error, 2)
        return ToolResult([Text.as_json(facts), Text(advice)], facts, is_error=True)
