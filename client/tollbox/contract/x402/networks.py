"""The chains that we take USDC on."""

from msgspec import Struct


class Network(Struct, frozen=True):
    name: str
    """As x402 version 1 spells it."""
    chain_id: int
    usdc: str
    usdc_name: str
    """The name in the token's EIP-712 domain."""

    @property
    def caip2(self) -> str:
        """As x402 version 2 spells it."""
        return f"eip155:{self.chain_id}"

    def spelled_for(self, version: int) -> str:
        return self.name if version == 1 else self.caip2


NETWORKS = {
    network.name: network
    for network in (
        Network("base", 8453, "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USD Coin"),
        Network("base-sepolia", 84532, "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC"),
    )
}
