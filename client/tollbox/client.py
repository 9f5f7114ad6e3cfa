"""The Python client."""

import base64
import functools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import httpx
import msgspec

from tollbox import answers, buyer, credentials, saved
from tollbox.answers import Answer
from tollbox.batch import calls_of, in_order
from tollbox.budget import Budget
from tollbox.buyer import Buyer, Exchange
from tollbox.contract.keys import (
    Entry,
    Key,
    KeyRequest,
    Refund,
    Statement,
    TopUpRequest,
    Withdrawal,
    WithdrawRequest,
)
from tollbox.contract.languages import LanguageList
from tollbox.contract.money import UNITS_PER_DOLLAR, atomic, dollars
from tollbox.contract.runs import Case, ExecuteRequest, Upload
from tollbox.contract.wallets import WalletStatus
from tollbox.contract.workspaces import Snapshot, WorkspaceRequest, WorkspaceStatus
from tollbox.errors import TollboxError
from tollbox.methods import Credit, Headers, Method, Wallet
from tollbox.results import Result, given
from tollbox.streams import Follower, OnOutput
from tollbox.workspace import Workspace, id_of

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

    from tollbox.channel import Channel

Dollars = float | str
_EXECUTE, _WORKSPACES = "/api/execute", "/api/workspaces"
_OWNED = "/api/agents/me/workspaces"
_MOST_AT_ONCE = 128
_USUAL_TIER = "standard"
_LEAST_DEPOSIT = atomic("0.10")


def _upload(path: str, content: str | bytes | Path) -> Upload:
    if isinstance(content, str):
        return Upload(path, content)
    data = content.read_bytes() if isinstance(content, Path) else content
    return Upload(path, base64.b64encode(data).decode(), "base64")


def _no_wallet() -> TollboxError:
    message = "there is no wallet: run `tollbox wallet new`, or set TOLLBOX_WALLET_KEY"
    return TollboxError("no_payer", message)


def _units(amount: Dollars, name: str) -> int:
    """A float is rounded, since 35 * 0.02 is not quite 0.7."""
    try:
        return atomic(round(amount, 6) if isinstance(amount, float) else amount)
    except ValueError as error:
        raise TollboxError("invalid_amount", f"{name} must be {error}") from None


def _exactly(amount: Dollars | None, name: str = "amount") -> str | None:
    return None if amount is None else dollars(_units(amount, name))


class Client:
    """Buys from a Tollbox server. Threads may share one. Its methods raise TollboxError.

    It pays from the credit of `api_key` if that is given, and else from the wallet of `wallet_key`.
    With neither, it reads TOLLBOX_API_KEY and TOLLBOX_WALLET_KEY, and then what the commands have
    saved. An API key goes only to its own server. With `channel=True` the wallet pays for runs
    through a channel, one at a time; each `channel_number` is a separate channel.

    `max_price` caps one run or workspace, and `budget` all that this client signs away, in dollars.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        wallet_key: str | None = None,
        channel: bool = False,
        channel_number: int = 0,
        max_price: Dollars = "0.10",
        budget: Dollars | None = None,
    ) -> None:
        self.url = self._key_server = credentials.server_url(url)
        credentials.check_private(self.url)
        api_key, wallet_key = credentials.trimmed(api_key), credentials.trimmed(wallet_key)
        self._prefers_wallet = False
        self._saved_keys: list[str] = []
        if not (api_key or wallet_key):
            api_key = credentials.variable("TOLLBOX_API_KEY")
            wallet_key = credentials.variable("TOLLBOX_WALLET_KEY")
            self._key_server = credentials.server_of_variable() if api_key else self.url
            self._prefers_wallet = bool(wallet_key and not api_key)
            self._saved_keys = list(credentials.saved_api_keys(self.url).values())
            api_key = api_key or next(iter(self._saved_keys), "")
            wallet_key = wallet_key or saved.read(saved.folder(saved.WALLET))
        self.api_key = credentials.read_api_key(api_key) if api_key else None
        self.payer_secret = wallet_key if self._prefers_wallet else api_key or wallet_key
        self.buyer = Buyer(_units(max_price, "max_price"))
        self._budget = Budget(None if budget is None else _units(budget, "budget"))
        self.wallet_key = wallet_key = wallet_key and credentials.read_wallet_key(wallet_key)
        self._exact = Wallet(wallet_key, self._budget) if wallet_key else None
        self._channel = self._new_channel(wallet_key, channel_number) if channel else None
        # Over plain HTTP, a proxy that the environment names would read the keys.
        is_encrypted = self.url.lower().startswith("https:")
        timeout = httpx.Timeout(720, connect=10)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=_MOST_AT_ONCE)
        self.http = httpx.Client(
            base_url=self.url, timeout=timeout, limits=limits, trust_env=is_encrypted
        )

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
        /,
        code: str,
        language: str = "python",
        *,
        tier: str | None = None,
        notebook: bool = False,
        files: Mapping[str, str | bytes | Path] | None = None,
        packages: Sequence[str] | None = None,
        stdin: str | None = None,
        args: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        cases: Sequence[Case | Mapping[str, Any]] | None = None,
        case_timeout: float | None = None,
        idempotency_key: str | None = None,
        on_output: OnOutput | None = None,
        **fields: Any,
    ) -> Result:
        """Runs `code` in a fresh sandbox. `files` has contents, or paths to read, by name.

        `on_output(stream, text)` gets the output as it is printed.
        `fields` are any others of `ExecuteRequest`, such as `function`, `checker` or `receipt`."""
        own = given(
            code=code,
            language=language,
            tier=tier or _USUAL_TIER,
            mode="notebook" if notebook else None,
            files=[_upload(*each) for each in files.items()] if files else None,
            packages=packages,
            stdin=stdin,
            args=args,
            env=env and dict(env),
            timeout_secs=timeout,
            cases=cases,
            case_timeout_secs=case_timeout,
        )
        request = msgspec.to_builtins(ExecuteRequest(**own, **given(**fields)))
        answer = self.execute(request, idempotency_key, on_output)
        return msgspec.convert(answer | {"request": request, "raw": answer}, Result)

    def execute(
        self,
        request: dict[str, Any],
        idempotency_key: str | None = None,
        on_output: OnOutput | None = None,
    ) -> dict[str, Any]:
        """The same, with the request and the result as the HTTP API has them."""
        follower, fields = Follower(on_output), msgspec.to_builtins(request)
        exchange = functools.partial(follower.post, self.http, self.url + _EXECUTE, json=fields)
        kind = (_EXECUTE, request.get("tier"))
        return follower.finish(
            self.buyer.buy(exchange, self.method_for_runs, kind, idempotency_key)
        )

    def run_many(
        self,
        programs: Iterable[str | Mapping[str, Any]],
        stop: threading.Event | None = None,
        **shared: Any,
    ) -> list[Result | TollboxError]:
        """Runs as many at once as the server lets one payer. Each program is its code, or arguments
        of `run`, and `shared` are those of all. A refusal takes the place of its result.

        Once `stop` is set, no further run starts."""
        calls = [shared | each for each in calls_of(programs)]
        health = answers.read(answers.send(self.http, "GET", f"{self.url}/health.json")).body
        asked = {str(call.get("tier") or _USUAL_TIER).lower() for call in calls}
        tiers = [limits for name, limits in health.get("tiers", {}).items() if name in asked]
        # One more waits its turn at the server, so that a slot is filled as soon as it is free.
        at_once = min((each["atOncePerPayer"] for each in tiers), default=0) + 1
        at_once = 1 if self._channel else min(at_once, _MOST_AT_ONCE)
        return in_order(self.run, calls, at_once, stop or threading.Event())

    def languages(self) -> LanguageList:
        """Needs no key."""
        return msgspec.convert(self.get("/api/languages"), LanguageList)

    def wallet(self) -> WalletStatus:
        """The wallet's address, and what it holds on the server's network."""
        return msgspec.convert(self.get(f"/api/wallets/{self._account().address}"), WalletStatus)

    def fund_wallet(self) -> WalletStatus:
        """Gets play money from the faucet of a `tollbox dev` server."""
        if not (before := self.wallet()).faucet:
            where = f"send USDC on {before.network} to {before.address}"
            raise TollboxError(
                "no_faucet", f"{credentials.origin(self.url)} has no faucet: {where}"
            )
        self._exchange("/dev/faucet", {"address": before.address})({}).checked()
        return self.wallet()

    def refund_channel(self) -> float:
        """Gets back what is left in the channel, and returns that in dollars."""
        if (channel := self._channel) is None:
            raise TollboxError("no_channel", "this client was made without channel=True")
        exchange = self._exchange(_EXECUTE, None)
        challenge, _ = self.buyer.quote(exchange, channel, _EXECUTE)
        key = buyer.idempotency_key(None)
        with channel.turn:
            pay = functools.partial(channel.pay, challenge, key, is_refund=True)
            sent = buyer.paid(exchange, channel, pay, key)
        if sent.code.endswith(("refund_no_balance", "channel_not_found")):
            return 0
        return int(buyer.finished(sent, key)["amount"]) / UNITS_PER_DOLLAR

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
        request = KeyRequest(
            name,
            _exactly(amount),
            metered=metered,
            daily_limit=_exactly(daily_limit, "daily_limit"),
        )
        return self._buy_credit(self._exchange("/api/agents", request), amount, idempotency_key)

    def top_up(self, amount: Dollars = "0.10", *, idempotency_key: str | None = None) -> Key:
        """The wallet adds credit to this client's key."""
        exchange = self._exchange(
            "/api/agents/topup", TopUpRequest(_exactly(amount)), self._authorization
        )
        return self._buy_credit(exchange, amount, idempotency_key)

    def key(self) -> Key:
        """This client's key, with its balance."""
        return msgspec.convert(self.ask("GET", "/api/agents/me"), Key)

    def statement(self) -> Iterator[Entry]:
        """The key's whole history, newest first. Pages are fetched as they are needed."""
        query: dict[str, Any] = {"limit": 100}
        while query.get("cursor", True):
            answer = self.ask("GET", "/api/agents/me/statement", params=query)
            page = msgspec.convert(answer, Statement)
            yield from page.entries
            query["cursor"] = page.next_cursor

    def withdraw(
        self, amount: Dollars | None = None, *, idempotency_key: str | None = None
    ) -> list[Refund]:
        """Has `amount` of the key's credit, or all, sent back to the wallets that paid it."""
        body, key = WithdrawRequest(_exactly(amount)), buyer.idempotency_key(idempotency_key)
        exchange = self._exchange("/api/agents/me/withdraw", body, self._authorization)
        answer = buyer.finished(buyer.retried(exchange, key), key)
        return msgspec.convert(answer, Withdrawal).refunds

    def buy_workspace(
        self,
        tier: str | None = None,
        *,
        installs: bool = False,
        disk_mib: int | None = None,
        snapshot: Snapshot | str | None = None,
        idempotency_key: str | None = None,
    ) -> Workspace:
        """A sandbox that keeps its files. A channel cannot pay for one: the wallet then does.

        With `installs`, pip, uv and npm work in it. With a `snapshot` it is a fork, which starts
        with those files, and has that workspace's size unless another is given."""
        source = None if snapshot is None else id_of(snapshot)
        request = WorkspaceRequest(
            tier or (None if source else "standard"), installs, disk_mib, source
        )
        exchange, kind = (
            self._exchange(_WORKSPACES, request),
            (_WORKSPACES, request.tier, disk_mib, source),
        )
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
        """Those that this client's keys bought, and then those of its wallet. Newest first."""
        listed = (each.checked()["workspaces"] for each in self._as_each_owner("GET", _OWNED))
        return msgspec.convert([each for some in listed for each in some], list[WorkspaceStatus])

    def renew_url(self, workspace_id: str) -> Workspace:
        """Opens one of those under a new URL. The old URL ends, and so does all that runs there."""
        path = f"{_OWNED}/{credentials.file_name(workspace_id)}/url"
        for answer in self._as_each_owner("POST", path):
            if answer.status != 404:
                break
        return self.workspace(answer.checked()["url"])

    def get(self, path: str) -> dict[str, Any]:
        """Any GET that needs no key."""
        return answers.read(answers.send(self.http, "GET", self.url + path)).checked()

    def ask(self, /, method: str, path: str, **options: Any) -> dict[str, Any]:
        """Any request that needs the key and costs nothing. `options` go to httpx."""
        url = f"{self.url}/{path.removeprefix('/')}"
        reply = answers.send(self.http, method, url, headers=self._authorization, **options)
        return answers.read(reply).checked()

    def _as_each_owner(self, method: str, path: str) -> Iterator[Answer]:
        def ask(headers: Headers) -> Answer:
            return answers.read(answers.send(self.http, method, self.url + path, headers=headers))

        if self.api_key:
            yield ask(self._authorization)
        for key in (each for each in self._saved_keys if each != self.api_key):
            # An earlier key may have been replaced or revoked.
            if (answer := ask({"Authorization": f"Bearer {key}"})).status != 401:
                yield answer
        if self.wallet_key or not self.api_key:
            from tollbox.payer import sign_request  # noqa: PLC0415 - It is slow to import.

            wallet, reply = self._account(), answers.send(self.http, "GET", f"{self.url}/ready")
            yield ask(sign_request(wallet, method, self.url + path, answers.seconds_ahead(reply)))

    def _account(self) -> "LocalAccount":
        from tollbox.payer import account  # noqa: PLC0415 - It is slow to import.

        if not self.wallet_key:
            raise _no_wallet()
        return account(self.wallet_key)

    @property
    def method_for_runs(self) -> Method:
        return self._channel or self._method

    @property
    def _method(self) -> Method:
        by_key = self.api_key and not self._prefers_wallet
        return Credit(self._authorization, self._budget) if by_key else self._wallet

    @property
    def _wallet(self) -> Wallet:
        if self._exact is None:
            raise _no_wallet()
        return self._exact

    @property
    def _authorization(self) -> Headers:
        if not self.api_key:
            raise TollboxError("no_payer", "run `tollbox key buy`, or set TOLLBOX_API_KEY")
        if not credentials.is_same_server(self._key_server, self.url):
            home, other = credentials.origin(self._key_server), credentials.origin(self.url)
            message = (
                f"TOLLBOX_API_KEY is taken to be a key of {home}, and was not sent to {other}. "
                "Set TOLLBOX_URL to the server that sold the key, or unset the key to pay by wallet"
            )
            raise TollboxError("other_servers_key", message)
        return {"Authorization": f"Bearer {self.api_key}"}

    def _new_channel(self, wallet_key: str, number: int) -> "Channel":
        from tollbox.channel import Channel  # noqa: PLC0415 - It is slow to import.

        if not wallet_key:
            raise _no_wallet()
        most_deposit = max(5 * self.buyer.max_price, _LEAST_DEPOSIT)
        return Channel(wallet_key, number, most_deposit, self._budget)

    def _buy_credit(self, exchange: Exchange, amount: Dollars, key: str | None) -> Key:
        wallet, price = self._wallet, _units(amount, "amount")
        return msgspec.convert(self.buyer.buy(exchange, wallet, exchange, key, price), Key)

    def _exchange(self, path: str, body: object, always: Headers | None = None) -> Exchange:
        fields = msgspec.to_builtins(body)

        def exchange(headers: Headers) -> Answer:
            url, sent = self.url + path, headers | (always or {})
            return answers.read(answers.send(self.http, "POST", url, json=fields, headers=sent))

        return exchange
