"""A payer with a channel, who can also sign what no good client would."""

import secrets
import time

import httpx
from eth_account import Account
from msgspec.structs import replace
from x402 import x402Client
from x402.mechanisms.evm.batch_settlement.client import BatchSettlementEvmScheme
from x402.mechanisms.evm.batch_settlement.client.refund import RefundOptions, _RefundResponse
from x402.mechanisms.evm.signers import EthAccountSignerWithRPC

from app.devnet.anvil import NETWORK
from harness.wallets import PRICE, decoded
from tollbox.contract.x402 import escrow, typed_data
from tollbox.contract.x402.channel import ChannelPayload, ChannelTerms, write_payload
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.usdc import encode_call
from tollbox.contract.x402.wire import to_header

DEPOSIT, FUNDS = 100_000, 10_000_000


def units(dollars):
    return round(dollars * 10**6)


def on_chain(chain, channel_id):
    """The escrow's balance and claimed total for a channel."""
    data = encode_call("channels(bytes32)", bytes.fromhex(channel_id[2:]))
    found = chain.ask("eth_call", {"to": escrow.ESCROW, "data": f"0x{data.hex()}"}, "latest")
    return int(found[2:66], 16), int(found[66:], 16)


def stock_client(account, chain):
    """PyPI's x402 client with only the channel scheme, and that scheme."""
    scheme = BatchSettlementEvmScheme(EthAccountSignerWithRPC(account, chain.url))
    return x402Client().register(NETWORK.caip2, scheme), scheme


def stock_refund(scheme, url):
    def fetch(url, headers):
        reply = httpx.get(url, headers=headers, timeout=60, trust_env=False)
        return _RefundResponse(reply.status_code, dict(reply.headers))

    return scheme.refund(f"{url}/api/execute", RefundOptions(fetch=fetch))


class Payer:
    def __init__(self, service, extra, account, salt):
        self.service, self.account, self.charged = service, account, 0
        self.terms = ChannelTerms(
            service.terms, extra["receiverAuthorizer"], extra["withdrawDelay"], DEPOSIT
        )
        self.config = self.terms.config(account.address, account.address, f"0x{salt:064x}")
        self.id, self.address = escrow.channel_id(NETWORK, self.config), account.address

    @classmethod
    async def of(cls, service, funds=FUNDS, account=None, salt=0):
        quote = decoded((await service.http.get("/api/execute")).headers["payment-required"])
        account = account or Account.create()
        if funds:
            service.chain.mint(account.address, funds)
        return cls(service, quote["accepts"][1]["extra"], account, salt)

    def pay(self, most=None, deposit=None, signer=None, config=None, **changes):
        config, most = config or self.config, self.charged + PRICE if most is None else most
        channel_id = escrow.channel_id(NETWORK, config)
        digest = escrow.voucher_digest(NETWORK, channel_id, most)
        voucher = escrow.Voucher(most, typed_data.sign(signer or self.account, digest))
        if deposit:
            deposit = escrow.Deposit(deposit, 0, int(time.time()) + 120, secrets.randbits(256))
            signature = typed_data.sign(self.account, deposit.digest(NETWORK, config))
            deposit = replace(deposit, signature=signature)
        sent = ChannelPayload(NETWORK.caip2, config, channel_id, voucher, deposit)
        payment = self.terms.payment(Offer("", "", PRICE), write_payload(replace(sent, **changes)))
        return {"PAYMENT-SIGNATURE": to_header(payment)}

    async def run(self, body, headers=None, **payment):
        """Pays for a run that must succeed, and keeps count."""
        reply = await self.service.execute(body, self.pay(**payment) | (headers or {}))
        assert reply.status_code == 200, reply.text
        state = decoded(reply.headers["payment-response"])["extra"]["channelState"]
        self.charged = int(state["chargedCumulativeAmount"])
        return reply

    async def refund(self, amount=None):
        headers = self.pay(self.charged, is_refund=True, refund_amount=amount)
        return await self.service.http.get("/api/execute", headers=headers)

    def begin_withdrawal(self, amount):
        function = f"initiateWithdraw({escrow.CONFIG_TYPE},uint128)"
        data = encode_call(function, self.config.as_argument(), amount)
        self.service.chain.send(data, sender=self.address, to=escrow.ESCROW)

    def on_chain(self):
        return on_chain(self.service.chain, self.id)
