"""Payers with real keys and real signatures."""

import base64
import json

import msgspec
from eth_account import Account

from tollbox import payer
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.wire import to_header

PRICE = 20_000


def decoded(header):
    return json.loads(base64.b64decode(header))


class Wallet:
    def __init__(self, terms):
        self.account, self.terms = Account.create(), terms
        self.address = self.account.address

    def authorize(self, price=PRICE, **changes):
        """A fresh authorization. `changes` are made before it is signed."""
        fresh = payer.authorize(self.account, self.terms, price)
        return payer.sign(self.account, self.terms, msgspec.structs.replace(fresh, **changes))

    def header(self, authorization, version=2):
        payment = self.terms.payment(Offer("", "", authorization.value), authorization, version)
        return {"PAYMENT-SIGNATURE" if version == 2 else "X-PAYMENT": to_header(payment)}

    def pay(self, price=PRICE, **changes):
        return self.header(self.authorize(price, **changes))
