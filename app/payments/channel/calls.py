"""The four calls of the escrow that we send, each for our relayer and for a facilitator."""

from collections.abc import Sequence
from typing import Any

from eth_abi.abi import encode
from eth_account.signers.local import LocalAccount
from eth_utils.conversions import to_hex
from eth_utils.crypto import keccak
from msgspec import Struct

from app.payments.channel.channel_rows import Channel
from app.payments.settlers.settler import EscrowCall
from tollbox.contract.x402 import escrow, typed_data
from tollbox.contract.x402.channel import ChannelPayload, ChannelTerms, write_config, write_payload
from tollbox.contract.x402.escrow import COLLECTOR, CONFIG_TYPE
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.usdc import encode_call

# About twice what the stand-ins use. Gas that is not used costs nothing.
_GAS, _GAS_PER_CLAIM = 400_000, 100_000
_NOTHING = Offer("tollbox:escrow", "", 0)


class Calls(Struct, frozen=True):
    terms: ChannelTerms
    authorizer: LocalAccount

    def deposit(self, sent: ChannelPayload, offer: Offer) -> EscrowCall:
        assert sent.deposit is not None
        it = sent.deposit
        signed = (it.valid_after, it.valid_before, it.salt, it.signature)
        data = encode_call(
            f"deposit({CONFIG_TYPE},uint128,address,bytes)",
            *(sent.config.as_argument(), it.amount, COLLECTOR),
            encode(("uint256", "uint256", "uint256", "bytes"), signed),
        )
        return self._call(data, write_payload(sent), offer=offer)

    def claim(self, channels: Sequence[Channel]) -> EscrowCall:
        data, claims = self._claims(channels)
        return self._call(data, {"type": "claim", **claims}, len(channels))

    def sweep(self) -> EscrowCall:
        """Sends the payee all that has been claimed."""
        payee, token = self.terms.terms.payee, self.terms.terms.network.usdc
        data = encode_call("settle(address,address)", payee, token)
        return self._call(data, {"type": "settle", "receiver": payee, "token": token})

    def refund(self, channel: Channel, asked: ChannelPayload) -> EscrowCall:
        """Claims what is ours, and gives `channel.refunding` back, in one transaction."""
        amount, nonce = channel.refunding, channel.refund_nonce
        digest = escrow.refund_digest(self.terms.terms.network, channel.id, nonce, amount)
        signature = typed_data.sign(self.authorizer, digest)
        data = encode_call(
            f"refundWithSignature({CONFIG_TYPE},uint128,uint256,bytes)",
            *(channel.config.as_argument(), amount, nonce, signature),
        )
        payload = write_payload(asked) | {
            "amount": str(amount),
            "refundNonce": str(nonce),
            "refundAuthorizerSignature": to_hex(signature),
            "claims": [],
        }
        if channel.claimable > channel.claimed:
            claiming, claims = self._claims([channel])
            data, payload = encode_call("multicall(bytes[])", [claiming, data]), payload | claims
        return self._call(data, payload)

    def _claims(self, channels: Sequence[Channel]) -> tuple[bytes, dict[str, Any]]:
        claimed = [(each, each.voucher, each.claimable) for each in channels if each.voucher]
        entries = [(each.id, voucher.most, total) for each, voucher, total in claimed]
        digest = escrow.claims_digest(self.terms.terms.network, entries)
        signature = typed_data.sign(self.authorizer, digest)
        arguments, written = [], []
        for each, voucher, total in claimed:
            arguments.append(((each.config.as_argument(), voucher.most), voucher.signature, total))
            signed = {"channel": write_config(each.config), "maxClaimableAmount": str(voucher.most)}
            proof = {"signature": to_hex(voucher.signature), "totalClaimed": str(total)}
            written.append({"voucher": signed, **proof})
        function = f"claimWithSignature((({CONFIG_TYPE},uint128),bytes,uint128)[],bytes)"
        payload = {"claims": written, "claimAuthorizerSignature": to_hex(signature)}
        return encode_call(function, arguments, signature), payload

    def _call(
        self, data: bytes, payload: dict[str, Any], claims: int = 0, offer: Offer = _NOTHING
    ) -> EscrowCall:
        name, gas = f"{payload['type']}-{keccak(data).hex()[:32]}", _GAS + claims * _GAS_PER_CLAIM
        return EscrowCall(name, data, self.terms.payment(offer, payload), gas)
