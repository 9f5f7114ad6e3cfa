"""Signs requests to a facilitator with an API key of Coinbase's, or of PayAI's."""

import base64
import secrets
import time
import uuid
from collections.abc import Generator
from typing import Any

import httpx
import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_der_private_key, load_pem_private_key

from app.settings import SettingsError


class CoinbaseAuth(httpx.Auth):
    """Makes a short-lived token for each request."""

    def __init__(self, key_id: str, secret: str) -> None:
        self._key_id, self.is_payai = key_id, False
        self._key: Any
        try:
            if "-----BEGIN" in secret:
                self._key = load_pem_private_key(secret.replace("\\n", "\n").encode(), None)
            elif len(raw := base64.b64decode(secret.removeprefix("payai_sk_"))) in (32, 64):
                self._key = Ed25519PrivateKey.from_private_bytes(raw[:32])
            else:
                self._key, self.is_payai = load_der_private_key(raw, None), True
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise SettingsError(
                "TOLLBOX_CDP_KEY_SECRET must be Coinbase's base64 Ed25519 or PEM key, or PayAI's "
                "base64 PKCS#8 key."
            ) from None

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        now = int(time.time())
        uri = f"{request.method} {request.url.netloc.decode()}{request.url.path}"
        coinbase = {"iss": "cdp", "aud": ["cdp_service"], "uris": [uri], "nbf": now}
        payai = {"iss": "payai-merchant", "iat": now, "jti": str(uuid.uuid4())}
        token = jwt.encode(
            {"sub": self._key_id, "exp": now + 120, **(payai if self.is_payai else coinbase)},
            self._key,
            "EdDSA" if isinstance(self._key, Ed25519PrivateKey) else "ES256",
            {"kid": self._key_id, "nonce": f"{secrets.randbelow(10**16):016}"},
        )
        request.headers["Authorization"] = f"Bearer {token}"
        yield request
