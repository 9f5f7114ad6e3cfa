# pragma version 0.4.3
# A stand-in for x402's ERC-3009 collector: it takes a deposit from the payer, for the escrow.
# After a change: vyper -f bytecode_runtime app/devnet/collector.vy > app/devnet/collector.hex

interface Token:
    def receiveWithAuthorization(payer: address, payee: address, amount: uint256, after: uint256, before: uint256, nonce: bytes32, signature: Bytes[2048]): nonpayable
    def transfer(receiver: address, amount: uint256) -> bool: nonpayable

ESCROW: constant(address) = 0x4020074e9dF2ce1deE5A9C1b5c3f541D02a10003


@external
def collect(payer: address, token: address, amount: uint256, channel: bytes32, data: Bytes[2208]):
    assert msg.sender == ESCROW, "only the escrow collects"
    after: uint256 = 0
    before: uint256 = 0
    salt: uint256 = 0
    signature: Bytes[2048] = b""
    after, before, salt, signature = abi_decode(data, (uint256, uint256, uint256, Bytes[2048]))
    nonce: bytes32 = keccak256(abi_encode(channel, salt))
    extcall Token(token).receiveWithAuthorization(payer, self, amount, after, before, nonce, signature)
    assert extcall Token(token).transfer(ESCROW, amount)
