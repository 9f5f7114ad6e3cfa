"""The keys with which the service signs. None holds money, and all replicas share them."""

import time

from eth_account import Account
from eth_account.signers.local import LocalAccount
from sqlalchemy import Connection, insert, select

from app.store.locks import lock_for_transaction
from app.store.tables import service_keys

_k = service_keys.c


def open_key(connection: Connection, purpose: str, given: str | None = None) -> LocalAccount:
    """The key that is `given`, of which only the address is stored; else one made at first use."""
    lock_for_transaction(connection, "service keys")
    made = select(_k.secret).where(_k.purpose == purpose, _k.secret.is_not(None))
    secret = given or connection.scalar(made)
    key: LocalAccount = Account.from_key(secret) if secret else Account.create()
    if key.address not in addresses(connection, purpose):
        row = {"purpose": purpose, "address": key.address, "created_at": time.time()}
        stored = None if given else key.key.hex()
        connection.execute(insert(service_keys).values(secret=stored, **row))
    return key


def addresses(connection: Connection, purpose: str) -> dict[str, float]:
    """Every key that has served `purpose`, with the time of its first use, oldest first."""
    used = select(_k.address, _k.created_at).where(_k.purpose == purpose).order_by(_k.created_at)
    return dict(connection.execute(used).all())
