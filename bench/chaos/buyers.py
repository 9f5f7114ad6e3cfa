"""Clients that retry until they are served, and write down what they signed and what they got."""

import asyncio
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field

import httpx
from eth_account import Account
from x402 import x402Client
from x402.http.clients.httpx import PaymentError, x402AsyncTransport
from x402.mechanisms.evm.exact import register_exact_evm_client

from harness.services import program
from harness.wallets import PRICE
from tollbox.contract.money import UNITS_PER_DOLLAR

_GIVE_UP_SECONDS = 400
_WORTH_RETRYING = {402, 429, 500, 503}
_PROGRAMS = {
    "bash": 'sleep {pause}; echo "{number}:$(({a} * {b}))"',
    "python": "import time; time.sleep({pause}); print('{number}:%d' % ({a} * {b}))",
    "javascript": "setTimeout(() => console.log('{number}:' + {a} * {b}), {pause} * 1000)",
}


@dataclass
class Purchase:
    kind: str
    body: dict
    output: str | None = None
    """What its program, and no other, prints."""
    nonces: list[str] = field(default_factory=list)
    """Of every authorization that was signed for it."""
    debits: float = 0
    """By how many prices the balance fell."""
    results: float = 0
    """1 for the right output, or by how many times the amount bought the balance rose."""
    wrong: bool = False
    attempts: Counter = field(default_factory=Counter)


def run_of(number, random):
    [language] = random.choices(list(_PROGRAMS), (14, 5, 1))
    a, b = random.randrange(10**7), random.randrange(10**7)
    pause = random.choice((0, 0, 0.05, 0.3))
    code = _PROGRAMS[language].format(number=number, a=a, b=b, pause=pause)
    return Purchase("x402 call", program(code, language), f"{number}:{a * b}")


class Buyer:
    """One purchase at a time, through the x402 package's client, which signs for each attempt."""

    def __init__(self, url, random, *, keyed):
        self.account, self.purchases = Account.create(), []
        self._random, self._keyed = random, keyed
        self.stranger = None
        payer = register_exact_evm_client(x402Client(), self.account)
        payer.on_after_payment_creation(self._note_signature)
        # A stock client keeps httpx's default of 5 seconds.
        self._options = {"base_url": url, "trust_env": False} | ({"timeout": 30} if keyed else {})
        self._paying = httpx.AsyncClient(transport=x402AsyncTransport(payer), **self._options)

    async def close(self):
        await self._paying.aclose()

    async def buy(self, purchase):
        await self._run(self._paying, purchase, {})

    async def review(self):
        """The last look, once everything has come to rest."""

    async def _note_signature(self, made):
        payment = made.payment_payload.model_dump(by_alias=True)
        self.purchases[-1].nonces.append(payment["payload"]["authorization"]["nonce"])
        await self.stranger.may_submit_first(self.purchases[-1], payment)

    async def _run(self, http, purchase, headers):
        if answer := await self._post(http, "/api/execute", purchase, headers):
            purchase.wrong = answer["output"] != f"{purchase.output}\n"
            purchase.results = int(not purchase.wrong)
        return answer

    async def _post(self, http, path, purchase, headers):
        self.purchases.append(purchase)
        headers = headers | ({"Idempotency-Key": secrets.token_hex(16)} if self._keyed else {})
        return await self._insist(
            lambda: http.post(path, json=purchase.body, headers=headers), purchase.attempts
        )

    async def _insist(self, send, attempts):
        deadline = time.monotonic() + _GIVE_UP_SECONDS
        while time.monotonic() < deadline:
            try:
                reply = await send()
            except (httpx.TransportError, PaymentError):
                attempts["no answer"] += 1
            else:
                if reply.status_code == 200:
                    return reply.json()
                code = reply.json().get("code")
                attempts[f"{reply.status_code} {code}"] += 1
                is_final = reply.status_code not in _WORTH_RETRYING and code != "key_required"
                if is_final or code == "insufficient_credit":
                    break
            # Sooner than Retry-After asks, so that a retry often meets its own earlier attempt.
            await asyncio.sleep(self._random.uniform(0, min(0.1 * attempts.total(), 2)))
        return None


@dataclass
class _Account:
    key: dict
    last: Purchase
    balance: int = 0


class CreditBuyer(Buyer):
    """Buys keys and top-ups through x402, and reads its balance after every purchase."""

    def __init__(self, url, random):
        super().__init__(url, random, keyed=True)
        self._plain = httpx.AsyncClient(**self._options)
        self._accounts = []

    async def close(self):
        await self._plain.aclose()
        await super().close()

    async def buy(self, purchase):
        purchase.kind = "credit call"
        if not self._accounts or self._accounts[-1].balance < PRICE:
            await self._buy_credit()
        if not self._accounts:
            return self.purchases.append(purchase)
        await self._run(self._plain, purchase, self._accounts[-1].key)
        return await self._read_balance(self._accounts[-1], purchase)

    async def review(self):
        for account in self._accounts:
            await self._read_balance(account, account.last)

    async def _buy_credit(self):
        body = {"amount": self._random.choice((0.1, 0.2))}
        if self._accounts and self._random.random() < 0.7:
            purchase = Purchase("top-up", body)
            await self._post(self._paying, "/api/agents/topup", purchase, self._accounts[-1].key)
        else:
            purchase = Purchase("key", body | {"name": f"buyer{len(self.purchases)}"})
            if not (answer := await self._post(self._paying, "/api/agents", purchase, {})):
                return
            key = {"Authorization": f"Bearer {answer['apiKey']}"}
            self._accounts.append(_Account(key, purchase))
        await self._read_balance(self._accounts[-1], purchase)

    async def _read_balance(self, account, purchase):
        """Puts any change down to `purchase`, so that two errors cannot cancel out."""
        answer = await self._insist(
            lambda: self._plain.get("/api/agents/me", headers=account.key), Counter()
        )
        # Credit behind a key that has stopped working is lost to its buyer.
        balance = round(answer["balance"] * UNITS_PER_DOLLAR) if answer else 0
        change, account.balance, account.last = balance - account.balance, balance, purchase
        if purchase.output:
            purchase.debits -= change / PRICE
        else:
            purchase.results += change / round(purchase.body["amount"] * UNITS_PER_DOLLAR)
