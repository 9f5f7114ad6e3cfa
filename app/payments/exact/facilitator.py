"""Settles through an x402 facilitator."""

import base64
import re
import secrets
import time
from collections.abc import Generator
from typing import Any, Self

import httpx
import jwt
import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from msgspec import Struct

from app.chain.settlement import Refused, Unknown
from app.payments.exact.settler import Proof, Submitted
from app.payments.exact.wire import Terms
from app.settings import SettingsError

# Reasons that say nothing about whether money moved.
_UNDECIDED = {"settlement_pending", "unexpected_settle_error"}


class _Answer(Struct, rename="camel"):
    success: bool | None = None
    is_valid: bool | None = None
    error_reason: str | None = None
    transaction: str | None = None
    payer: str | None = None


class CoinbaseAuth(httpx.Auth):
    """Coinbase's developer platform wants a short-lived token for each method and path."""

    def __init__(self, key_id: str, secret: str) -> None:
        self._key_id = key_id
        self._key: Any
        try:
            if "-----BEGIN" in secret:
                self._key = load_pem_private_key(secret.replace("\\n", "\n").encode(), None)
            else:
                self._key = Ed25519PrivateKey.from_private_bytes(base64.b64decode(secret)[:32])
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise SettingsError(
                "TOLLBOX_CDP_KEY_SECRET must be the base64 Ed25519 key or the PEM key of a CDP key."
            ) from None

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        now = int(time.time())
        uri = f"{request.method} {request.url.netloc.decode()}{request.url.path}"
        claims = {"sub": self._key_id, "iss": "cdp", "aud": ["cdp_service"], "uris": [uri]}
        token = jwt.encode(
            claims | {"nbf": now, "exp": now + 120},
            self._key,
            "EdDSA" if isinstance(self._key, Ed25519PrivateKey) else "ES256",
            {"kid": self._key_id, "nonce": f"{secrets.randbelow(10**16):016}"},
        )
        request.headers["Authorization"] = f"Bearer {token}"
        yield request


class Facilitator:
    def __init__(self, url: str, terms: Terms, seconds: float, auth: httpx.Auth | None) -> None:
        self._terms = terms
        self._http = httpx.AsyncClient(base_url=url, auth=auth, timeout=seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def submit(self, claim_id: str, proof: Proof) -> Submitted | Refused | Unknown:
        answer = await self._post("/settle", proof)
        if answer.error_reason == "settlement_pending":
            # Asked again, a facilitator looks at the transaction that it has already sent.
            answer = await self._post("/settle", proof)
            answer = answer if answer.success else _Answer()
        payer = proof.authorization.payer
        if answer.success and (answer.payer or payer).lower() == payer:
            tx = answer.transaction or ""
            return Submitted(tx) if re.fullmatch("0x[0-9a-fA-F]{64}", tx) else Unknown()
        if answer.success is False and answer.error_reason not in {None, "", *_UNDECIDED}:
            return Refused(re.sub(r"[^\w .:-]", "_", str(answer.error_reason)[:100]))
        return Unknown()

    async def deploys_wallet(self, proof: Proof) -> bool:
        return bool((await self._post("/verify", proof)).is_valid)

    def fault(self) -> str | None:
        return None

    async def check(self) -> str | None:
        try:
            reply = await self._http.get("/supported", timeout=10)
            if reply.status_code in (401, 403):
                return "the facilitator refuses our key: check TOLLBOX_CDP_KEY_ID and its secret"
            kinds = {(kind["scheme"], kind["network"]) for kind in reply.json()["kinds"]}
        except (httpx.HTTPError, ValueError, LookupError, TypeError):
            return "the facilitator does not answer /supported: check TOLLBOX_FACILITATOR_URL"
        if ("exact", self._terms.network.caip2) not in kinds:
            return f"the facilitator does not settle exact payments on {self._terms.network.name}"
        return None

    async def _post(self, path: str, proof: Proof) -> _Answer:
        # The signature is the same in both versions, and only version 2 gets a service listed.
        message = {
            "x402Version": 2,
            "paymentPayload": self._terms.payment(proof.offer, proof.authorization, 2),
            "paymentRequirements": self._terms.requirements(proof.offer, 2),
        }
        try:
            # A verdict comes with status 200, 400 or 500.
            reply = await self._http.post(path, json=message)
            return msgspec.json.decode(reply.content, type=_Answer)
        except (httpx.HTTPError, ValueError, RecursionError):
            return _Answer()
