"""The Python client."""

import base64
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import httpx
import msgspec
from eth_account import Account
from eth_account.signers.local import LocalAccount

from app.client import answers
from app.client.answers import Answer, TollboxError
from app.client.buyer import Buyer, Exchange
from app.client.methods import Channel, Headers, Method, Wallet
from app.client.results import Case, Entry, Key, Refund, Result, WorkspaceStatus, given
from app.client.workspace import Workspace
from app.units import UNITS_PER_DOLLAR, atomic

Dollars = float | str
_EXECUTE, _WORKSPACES = "/api/execute", "/api/workspaces"
_LEAST_DEPOSIT = atomic("0.10")


def _upload(path: str, content: str | bytes | Path) -> dict[str, str]:
    if isinstance(content, str):
        return {"path": path, "content": content}
    data = content.read_bytes() if isinstance(content, Path) else content
    return {"path": path, "content": base64.b64encode(data).decode(), "encoding": "base64"}


def _account(key: str) -> LocalAccount:
    try:
        wallet: LocalAccount = Account.from_key(key.strip())
    except ValueError:
        raise TollboxError("invalid_key", "the wallet's key must be 64 hex digits") from None
    return wallet


class Client:
    """Buys from a Tollbox server. Threads may share one. Its methods raise TollboxError.

    It pays from the credit of `api_key` if that is given, and else from the wallet of `wallet_key`.
    With neither, it reads TOLLBOX_API_KEY and TOLLBOX_WALLET_KEY. With `channel=True` the wallet
    pays for runs through a channel, one at a time; each `channel_number` is a separate channel.

    `max_price` caps one run or workspace, and `budget` all that this client buys, in dollars.
    """

    def __init__(
        self,
        url: str = "http://localhost:3000",
        *,
        api_key: str | None = None,
        wallet_key: str | None = None,
        channel: bool = False,
        channel_number: int = 0,
        max_price: Dollars = "0.10",
        budget: Dollars | None = None,
    ) -> None:
        if not (api_key or wallet_key):
            api_key = os.environ.get("TOLLBOX_API_KEY")
            wallet_key = os.environ.get("TOLLBOX_WALLET_KEY")
        self.url = url.rstrip("/").removesuffix(_EXECUTE).removesuffix("/mcp")
        self.api_key = api_key and api_key.strip()
        self.buyer = Buyer(atomic(max_price), None if budget is None else atomic(budget))
        self._wallet = _account(wallet_key) if wallet_key else None
        most_deposit = max(5 * self.buyer.max_price, _LEAST_DEPOSIT)
        self._channel = Channel(self._account, channel_number, most_deposit) if channel else None
        try:
            self.http = httpx.Client(base_url=self.url, timeout=httpx.Timeout(420, connect=10))
        except httpx.InvalidURL as error:
            raise TollboxError("no_answer", f"no answer from {url}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A channel stays open, for the next client with this wallet or for `refund_channel`."""
        self.http.close()

    @property
    def spent(self) -> float:
        """Dollars. A purchase whose answer never came counts at its full price."""
        return self.buyer.spent / UNITS_PER_DOLLAR

    def run(
        self,
        code: str,
        language: str = "python",
        *,
        tier: str = "standard",
        notebook: bool = False,
        files: Mapping[str, str | bytes | Path] | None = None,
        stdin: str | None = None,
        args: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        cases: Sequence[Case | Mapping[str, Any]] | None = None,
        case_timeout: float | None = None,
        compare: str | None = None,
        tolerance: float | None = None,
        metered: bool | None = None,
        receipt: bool | None = None,
        idempotency_key: str | None = None,
    ) -> Result:
        """Runs `code` in a fresh sandbox. `files` has contents, or paths to read, by name."""
        request = given(
            code=code,
            language=language,
            tier=tier,
            mode="notebook" if notebook else None,
            files=[_upload(*each) for each in files.items()] if files else None,
            stdin=stdin,
            args=args,
            env=env and dict(env),
            timeoutSecs=timeout,
            cases=msgspec.to_builtins(cases),
            caseTimeoutSecs=case_timeout,
            compare=compare,
            tolerance=tolerance,
            metered=metered,
            receipt=receipt,
        )
        answer = self.execute(request, idempotency_key)
        return msgspec.convert(answer | {"request": request, "raw": answer}, Result)

    def execute(
        self, request: dict[str, Any], idempotency_key: str | None = None
    ) -> dict[str, Any]:
        """The same, with the request and the result as the HTTP API has them."""
        exchange, kind = self._exchange(_EXECUTE, request), (_EXECUTE, request.get("tier"))
        return self.buyer.buy(exchange, self.method_for_runs, kind, idempotency_key)

    def refund_channel(self) -> float:
        """Gets back what is left in the channel, and returns that in dollars."""
        if (channel := self._channel) is None:
            raise TollboxError("no_channel", "this client was made without channel=True")
        exchange = self._exchange(_EXECUTE, None)
        challenge, _ = self.buyer.quote(exchange, channel, _EXECUTE)
        with channel.turn:
            sent = self.buyer.send(
                exchange, channel, lambda: channel.pay(challenge, is_refund=True)
            )
        if sent.code.endswith(("refund_no_balance", "channel_not_found")):
            return 0
        return int(sent.checked()["amount"]) / UNITS_PER_DOLLAR

    def buy_key(
        self,
        name: str,
        amount: Dollars = "0.10",
        *,
        metered: bool | None = None,
        daily_limit: Dollars | None = None,
        idempotency_key: str | None = None,
    ) -> Key:
        """The wallet buys a key with `amount` of credit. This client does not start to use it."""
        request = given(name=name, amount=amount, metered=metered, dailyLimit=daily_limit)
        return self._buy_credit(self._exchange("/api/agents", request), amount, idempotency_key)

    def top_up(self, amount: Dollars = "0.10", *, idempotency_key: str | None = None) -> Key:
        """The wallet adds credit to this client's key."""
        exchange = self._exchange("/api/agents/topup", {"amount": amount}, self._authorization)
        return self._buy_credit(exchange, amount, idempotency_key)

    def key(self) -> Key:
        """This client's key, with its balance."""
        return msgspec.convert(self.ask("GET", "/api/agents/me"), Key)

    def statement(self) -> Iterator[Entry]:
        """The key's whole history, newest first. Pages are fetched as they are needed."""
        query: dict[str, Any] = {"limit": 100}
        while query.get("cursor", True):
            page = self.ask("GET", "/api/agents/me/statement", params=query)
            yield from msgspec.convert(page["entries"], list[Entry])
            query["cursor"] = page["nextCursor"]

    def withdraw(self, amount: Dollars | None = None) -> list[Refund]:
        """Has `amount` of the key's credit, or all, sent back to the wallets that paid it."""
        answer = self.ask("POST", "/api/agents/me/withdraw", json=given(amount=amount))
        return msgspec.convert(answer["refunds"], list[Refund])

    def buy_workspace(
        self, tier: str = "standard", *, idempotency_key: str | None = None
    ) -> Workspace:
        """A sandbox that keeps its files. A channel cannot pay for one: the wallet then does."""
        exchange, kind = self._exchange(_WORKSPACES, {"tier": tier}), (_WORKSPACES, tier)
        return self.workspace(self.buyer.buy(exchange, self._method, kind, idempotency_key)["url"])

    def workspace(self, url: str) -> Workspace:
        """One that was bought before. It works until this client is closed."""
        return Workspace(self.http, url)

    def extend(
        self, workspace: Workspace | str, *, idempotency_key: str | None = None
    ) -> WorkspaceStatus:
        """Buys more running time for a workspace, or for the one with that id or URL."""
        if isinstance(workspace, str) and "/" in workspace:
            workspace = self.workspace(workspace)
        name = workspace if isinstance(workspace, str) else workspace.status().workspace_id
        path = f"{_WORKSPACES}/{name}/extend"
        answer = self.buyer.buy(self._exchange(path, None), self._method, path, idempotency_key)
        return msgspec.convert(answer, WorkspaceStatus)

    def workspaces(self) -> list[WorkspaceStatus]:
        """Those that this client's key bought, newest first."""
        listed = self.ask("GET", "/api/agents/me/workspaces")["workspaces"]
        return msgspec.convert(listed, list[WorkspaceStatus])

    def ask(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        """Any request that needs the key and costs nothing. `options` go to httpx."""
        reply = answers.send(self.http, method, path, headers=self._authorization, **options)
        return answers.read(reply).checked()

    @property
    def method_for_runs(self) -> Method:
        return self._channel or self._method

    @property
    def _method(self) -> Method:
        if not (self.api_key or self._wallet):
            message = "set TOLLBOX_WALLET_KEY to a private key, or TOLLBOX_API_KEY"
            raise TollboxError("no_payer", message)
        return Method(self.api_key) if self.api_key else Wallet(self._account)

    @property
    def _account(self) -> LocalAccount:
        if self._wallet is None:
            raise TollboxError("no_payer", "set TOLLBOX_WALLET_KEY to a private key")
        return self._wallet

    @property
    def _authorization(self) -> Headers:
        if not self.api_key:
            raise TollboxError("no_payer", "set TOLLBOX_API_KEY: `tollbox key buy` sells one")
        return {"Authorization": f"Bearer {self.api_key}"}

    def _buy_credit(self, exchange: Exchange, amount: Dollars, key: str | None) -> Key:
        wallet, price = Wallet(self._account), atomic(amount)
        return msgspec.convert(self.buyer.buy(exchange, wallet, exchange, key, price), Key)

    def _exchange(self, path: str, body: object, always: Headers | None = None) -> Exchange:
        def exchange(headers: Headers) -> Answer:
            sent = headers | (always or {})
            return answers.read(answers.send(self.http, "POST", path, json=body, headers=sent))

        return exchange
