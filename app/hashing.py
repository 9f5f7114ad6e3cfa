"""How API keys and workspace secrets are stored."""

import hashlib


def hashed(secret: str) -> str:
    """Our secrets are random and long, so a quick hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
