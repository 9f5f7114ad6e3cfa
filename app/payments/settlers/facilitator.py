"""Settles through an x402 facilitator."""

import re
from contextlib import suppress
from typing import Any, Self

import httpx
import msgspec
import structlog
from eth_utils.address import to_checksum_address
from msgspec import Struct

from app.chain.settlement import Refused, Unknown
from app.payments.settlers.settler import EscrowCall, Proof, Submitted
from app.telemetry import quoted
from tollbox.contract.x402 import channel
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.wire import Terms

log = structlog.get_logger()

COINBASE_LEAST_AMOUNT = 1000

# The reasons that a facilitator gives when it checks a payment, before it sends anything. They are
# from Coinbase's OpenAPI document and the x402 SDKs. After any other, the transfer may still land.
_BEFORE_BROADCAST = re.compile(
    r"(invalid_exact_evm_)?("
    r"insufficient_(funds|balance)|nonce_already_used|transaction_simulation_failed"
    r"|payload(_authorization_\w+|_signature(_address)?|_missing_signature|_recipient_mismatch"
    r"|_undeployed_smart_wallet)?|signature(_format)?|(unsupported_)?scheme|missing_eip712_domain"
    r"|(network|recipient|token_name|token_version)_mismatch|authorization_value|required_amount"
    r"|eip3009_not_supported|verification_failed|failed_to_(verify|parse)_signature)"
    r"|invalid_(scheme|network|x402_version|payment_requirements|payload|amount|bazaar_extension)"
    r"|amount_too_low|kyt_risk_detected|preflight_validation_failed|request_blocked_by_location"
    r"|self_send_not_allowed|unsupported_payload_type|eip6492_factory_not_allowed"
)
_ABOUT_OUR_ACCOUNT = (401, 402, 403)
_TX = "0x[0-9a-fA-F]{64}"


class _Answer(Struct, rename="camel"):
    success: bool | None = None
    is_valid: bool | None = None
    error_reason: str | None = None
    transaction: str | None = None
    payer: str | None = None


class Facilitator:
    def __init__(self, url: str, terms: Terms, seconds: float, auth: httpx.Auth | None) -> None:
        self._terms = terms
        self._http = httpx.AsyncClient(base_url=url, auth=auth, timeout=seconds)
        self._account_fault: str | None = None
        self._outage: str | None = None
        self.takes_channels = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def submit(self, claim_id: str, proof: Proof) -> Submitted | Refused | Unknown:
        answer = await self._post("/settle", proof)
        if isinstance(answer, Refused):
            return answer
        if answer.error_reason == "settlement_pending":
            # Asked again, a facilitator looks at the transaction that it has already sent.
            answer = await self._post("/settle", proof)
            if isinstance(answer, Refused) or not answer.success:
                return Unknown()
        payer, reason = proof.authorization.payer, answer.error_reason or ""
        has_sent = re.fullmatch(_TX, answer.transaction or "")
        if answer.success and has_sent and (answer.payer or payer).lower() == payer:
            return Submitted(has_sent[0].lower())
        if answer.success is False and not has_sent and _BEFORE_BROADCAST.fullmatch(reason[:100]):
            return Refused(reason[:100])
        return Unknown()

    async def send(self, call: EscrowCall) -> Submitted | Refused | Unknown:
        answer = await self._ask("/settle", call.payment, call.payment["accepted"])
        if isinstance(answer, Refused):
            return answer
        if has_sent := re.fullmatch(_TX, answer.transaction or ""):
            return Submitted(has_sent[0].lower())
        reason = quoted(answer.error_reason or "")
        is_unsent = reason.startswith("invalid_") and "transaction_failed" not in reason
        return Refused(reason) if answer.success is False and is_unsent else Unknown()

    async def deploys_wallet(self, proof: Proof) -> bool:
        answer = await self._post("/verify", proof)
        return isinstance(answer, _Answer) and bool(answer.is_valid)

    def fault(self) -> str | None:
        return self._account_fault or self._outage

    async def check(self) -> str | None:
        if self._account_fault:
            await self.check_account()
        try:
            reply = await self._http.get("/supported", timeout=10)
        except httpx.HTTPError as error:
            self._outage = _unreachable(error)
            return self.fault()
        said, self._outage = _said(reply), None
        if reply.status_code in _ABOUT_OUR_ACCOUNT:
            self._outage = (
                f"the facilitator refuses our key ({said}): check TOLLBOX_CDP_KEY_ID and its secret"
            )
        try:
            kinds = {(kind["scheme"], kind["network"]) for kind in reply.json()["kinds"]}
        except (ValueError, LookupError, TypeError):
            return self.fault() or (
                f"the facilitator does not answer /supported ({said}): "
                "check TOLLBOX_FACILITATOR_URL"
            )
        self.takes_channels = (channel.SCHEME, self._terms.network.caip2) in kinds
        if ("exact", self._terms.network.caip2) not in kinds:
            name = self._terms.network.name
            self._outage = f"the facilitator does not settle exact payments on {name}"
        return self.fault()

    async def check_account(self) -> str | None:
        """Only /settle refuses an account, so it is sent an expired payment that nobody signed."""
        nobody, price = f"0x{'11' * 20}", COINBASE_LEAST_AMOUNT
        unsigned = Authorization(
            nobody, self._terms.payee, price, 0, 1, f"0x{'11' * 32}", bytes(65)
        )
        await self._post("/settle", Proof(unsigned, Offer("tollbox:check", "A check.", price)))
        return self.fault()

    async def _post(self, path: str, proof: Proof) -> _Answer | Refused:
        terms = Terms(self._terms.network, to_checksum_address(proof.authorization.payee))
        # The signature is the same in both versions, and only version 2 gets a service listed.
        payment = terms.payment(proof.offer, proof.authorization, 2)
        return await self._ask(path, payment, terms.requirements(proof.offer, 2))

    async def _ask(
        self, path: str, payment: dict[str, Any], requirements: dict[str, Any]
    ) -> _Answer | Refused:
        """Refused if the facilitator has not so much as looked at the payment."""
        message = {"x402Version": 2, "paymentPayload": payment, "paymentRequirements": requirements}
        try:
            reply = await self._http.post(path, json=message)
        except httpx.HTTPError as error:
            log.warning("facilitator_failed", path=path, reason=type(error).__name__)
            if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                return _Answer()
            self._outage = _unreachable(error)
            return Refused(self._outage, is_ours=True)
        answer = _Answer()
        with suppress(ValueError, RecursionError):  # A verdict comes with status 200, 400 or 500.
            answer = msgspec.json.decode(reply.content, type=_Answer)
        if not (answer.success or answer.is_valid):
            log.warning("facilitator_failed", path=path, reason=_said(reply))
        is_about_payment = _BEFORE_BROADCAST.fullmatch((answer.error_reason or "")[:100])
        if reply.status_code in _ABOUT_OUR_ACCOUNT and not (is_about_payment or answer.transaction):
            self._account_fault = f"the facilitator refuses our account ({_said(reply)})"
            return Refused(self._account_fault, is_ours=True)
        if path == "/settle" and (reply.status_code in (200, 400) or is_about_payment):
            self._account_fault = None
        return answer


def _said(reply: httpx.Response) -> str:
    return quoted(f"HTTP {reply.status_code} {reply.text[:2000]}")


def _unreachable(error: httpx.HTTPError) -> str:
    cause = type(error).__name__
    return f"the facilitator does not answer ({cause}): check TOLLBOX_FACILITATOR_URL"
