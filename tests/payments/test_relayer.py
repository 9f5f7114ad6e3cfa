"""The relayer's journal, nonces, fees and ether."""

import asyncio
import secrets

import pytest
from eth_account import Account
from sqlalchemy import select

from app.chain.reader import Chain
from app.chain.settlement import Refused
from app.devnet.anvil import NETWORK
from app.payments.settlers import relayer
from app.payments.settlers.relayer import Relayer
from app.payments.settlers.settler import Proof, Submitted
from app.store.db import Database
from app.store.tables import transactions
from harness.nodes import stop_mining
from harness.services import eventually
from harness.wallets import PRICE, Wallet
from tests.support import tokens
from tests.support.ledger import claims_of, status_and_code, unique_program
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.wire import Terms

SEND = "eth_sendRawTransaction"
CEILING, GAS_LIMIT = 10**8, 200_000


class ManualRelayer:
    """A relayer that is tended by hand, and a payer."""

    def __init__(self, anvil, chain, database):
        self.anvil, self._chain, self._database = anvil, chain, database
        self.account = Account.create()
        self.wallet = Wallet(Terms(NETWORK, Account.create().address))
        anvil.give_ether(self.account.address)
        anvil.mint(self.wallet.address, 100 * PRICE)
        self.restart()

    def restart(self):
        limits = (CEILING / 10**9, GAS_LIMIT)
        self.relayer = Relayer(self.account.key.hex(), self._chain, self._database, *limits)

    async def submit(self, authorization=None, claim=None):
        proof = Proof(authorization or self.wallet.authorize(), Offer("", "", PRICE))
        return await self.relayer.submit(claim or secrets.token_hex(4), proof)

    async def journal(self):
        return await self._database.rows(select(transactions).order_by("nonce"))

    async def all_paid(self, count):
        async def tended():
            await self.relayer.tend()
            return self.anvil.balance(self.wallet.terms.payee) == count * PRICE

        await eventually(tended)

    def mined(self):
        return int(self.anvil.ask("eth_getTransactionCount", self.account.address, "latest"), 16)


@pytest.fixture
async def manual(own_chain, node, database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(relayer, "STUCK_SECONDS", 0)
    with Database(database_url, tmp_path) as database:
        async with Chain(node.url, NETWORK, GAS_LIMIT) as chain:
            yield ManualRelayer(own_chain, chain, database)


async def test_concurrent_settlements_take_consecutive_nonces(manual):
    sent = await asyncio.gather(*(manual.submit() for _ in range(30)))

    await eventually(lambda: manual.mined() == 30)
    mined = [manual.anvil.ask("eth_getTransactionByHash", each.tx) for each in sent]
    assert sorted(int(tx["nonce"], 16) for tx in mined) == list(range(30))
    assert {int(tx["gas"], 16) for tx in mined} == {GAS_LIMIT}
    assert manual.anvil.balance(manual.wallet.terms.payee) == 30 * PRICE


async def test_a_transaction_is_in_the_journal_before_it_is_sent(manual, node):
    seen = []

    async def look(_):
        seen.extend(entry.claim for entry in await manual.journal())

    node.before[SEND] = look
    await manual.submit(claim="c1")

    assert seen == ["c1"]


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_send_that_fails_leaves_no_gap(manual, node, restarts):
    node.fail(SEND)
    assert isinstance(await manual.submit(), Submitted)
    node.before.clear()
    if restarts:
        manual.restart()
    await manual.submit()
    assert manual.mined() == 0

    await manual.all_paid(2)

    assert manual.mined() == 2


async def test_a_claim_submitted_twice_takes_one_nonce(manual, node):
    authorization = manual.wallet.authorize()
    node.fail(SEND)

    first, second = [await manual.submit(authorization, "c1") for _ in range(2)]

    assert (first, len(await manual.journal())) == (second, 1)


async def test_a_payment_that_would_revert_takes_no_nonce(manual):
    tokens.drain(manual.anvil, manual.wallet.address)

    assert await manual.submit() == Refused("insufficient_funds")
    assert await manual.journal() == []


async def test_it_goes_on_after_someone_else_has_used_its_key(manual):
    await manual.submit()
    await manual.all_paid(1)
    for _ in range(2):
        manual.anvil.send(b"", sender=manual.account.address, to=manual.account.address)
    await manual.relayer.tend()

    await manual.submit()

    await manual.all_paid(2)


async def test_a_stuck_transaction_is_bumped_to_the_ceiling_and_no_further(manual):
    stop_mining(manual.anvil)
    await manual.submit()
    fees = []

    for _ in range(40):
        await manual.relayer.tend()
        fees += [entry.max_fee for entry in await manual.journal()]

    assert fees == sorted(fees)
    assert fees[0] < fees[-2] == fees[-1] == CEILING
    [waiting] = manual.anvil.ask("txpool_content")["pending"][
        manual.account.address.lower()
    ].values()
    assert CEILING / 1.1 <= int(waiting["maxFeePerGas"], 16) <= CEILING
    manual.anvil.ask("evm_mine")
    await manual.all_paid(1)
    assert manual.mined() == 1


@pytest.mark.slow
async def test_it_takes_no_payments_while_gas_costs_more_than_the_ceiling(manual):
    for base_fee, is_well in ((2 * CEILING, False), (CEILING // 100, True)):
        manual.anvil.ask("anvil_setNextBlockBaseFeePerGas", hex(base_fee))
        manual.anvil.ask("evm_mine")

        async def noticed(is_well=is_well):
            return (await manual.relayer.check() is None) == is_well

        await eventually(noticed)
        assert is_well or "TOLLBOX_RELAYER_MAX_GWEI" in manual.relayer.fault()


async def test_health_turns_red_while_there_is_still_ether_to_settle_with(start_service, own_chain):
    service = await start_service(own_chain)
    address, wallet = Account.from_key(service.settings.relayer_key).address, service.wallet()
    dearest = service.settings.relayer_gas_limit * CEILING

    async def is_red():
        return (await service.http.get("/health.json")).status_code == 503

    async def is_refused():
        return status_and_code(await service.execute(unique_program(), wallet.pay())) == (
            503,
            "cannot_settle",
        )

    own_chain.ask("anvil_setBalance", address, hex(40 * dearest))
    assert (await service.execute(unique_program(), wallet.pay())).status_code == 200
    own_chain.ask("anvil_setBalance", address, hex(4 * dearest))
    await eventually(is_refused)
    await eventually(is_red)

    assert address not in (await service.http.get("/health.json")).text
    assert (await service.http.get("/ready")).status_code == 200
    assert service.revenue() == PRICE * len(claims_of(service, wallet.address))


async def test_it_warns_long_before_it_refuses(manual):
    manual.anvil.ask("anvil_setBalance", manual.account.address, hex(40 * GAS_LIMIT * CEILING))

    assert "gas" in await manual.relayer.check()
    assert manual.relayer.fault() is None
