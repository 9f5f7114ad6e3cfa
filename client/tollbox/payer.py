"""Signs `exact` payments, and requests."""

import secrets
import time

from eth_account import Account
from eth_account.messages import encode_defunct
from eth_account.signers.local import LocalAccount

from tollbox.challenge import Option, read_option
from tollbox.contract.wallets import text_to_sign
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.offer import VALID_SECONDS, Offer
from tollbox.contract.x402.wire import Terms, from_header, to_header

_REQUEST_SECONDS = 120


def read_challenge(header: str) -> tuple[Terms, Offer]:
    """From a PAYMENT-REQUIRED header."""
    option = read_option(from_header(header), "exact")
    return Terms(option.network, option.payee), option.offer


def account(wallet_key: str) -> LocalAccount:
    wallet: LocalAccount = Account.from_key(wallet_key)
    return wallet


def authorize(wallet: LocalAccount, terms: Terms, price: int) -> Authorization:
    until, nonce = int(time.time()) + VALID_SECONDS, f"0x{secrets.token_hex(32)}"
    unsigned = Authorization(wallet.address.lower(), terms.payee.lower(), price, 0, until, nonce)
    return sign(wallet, terms, unsigned)


def sign(wallet: LocalAccount, terms: Terms, authorization: Authorization) -> Authorization:
    return authorization.signed_by(wallet, terms.network)


def pay(wallet: LocalAccount, terms: Terms, offer: Offer) -> dict[str, str]:
    """The header that pays for `offer`."""
    payment = terms.payment(offer, authorize(wallet, terms, offer.price), 2)
    return {"PAYMENT-SIGNATURE": to_header(payment)}


def pay_option(wallet: LocalAccount, option: Option, value: int, nonce: str) -> dict[str, str]:
    """The same, with a value and a nonce of the caller's choice."""
    terms = Terms(option.network, option.payee)
    parties = (wallet.address.lower(), terms.payee.lower())
    signed = sign(wallet, terms, Authorization(*parties, value, 0, option.valid_until(), nonce))
    return {"PAYMENT-SIGNATURE": to_header(terms.payment(option.offer, signed, 2))}


def sign_request(wallet: LocalAccount, method: str, url: str, ahead: float) -> dict[str, str]:
    """The header that shows a server, whose clock is `ahead` of ours, who is asking."""
    until = int(time.time() + ahead) + _REQUEST_SECONDS
    signed = wallet.sign_message(encode_defunct(text=text_to_sign(method, url, until)))
    return {"Authorization": f"Wallet {wallet.address} {until} {signed.signature.to_0x_hex()}"}
