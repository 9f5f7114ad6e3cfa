"""What payers and bystanders can do on the chain, and contracts that act as wallets."""

import functools

import msgspec
import vyper
from eth_abi import encode
from eth_account import Account
from eth_utils import keccak

from app.devnet.anvil import NETWORK

ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
DOMAIN = {
    "name": NETWORK.usdc_name,
    "version": "2",
    "chainId": NETWORK.chain_id,
    "verifyingContract": NETWORK.usdc,
}
_WALLET = """
@external
@view
def isValidSignature(digest: bytes32, signature: Bytes[65]) -> bytes4:
    spin: bytes32 = digest
    for _: uint256 in range({rounds} + 1):
        spin = keccak256(spin)
    v: uint256 = convert(slice(signature, 64, 1), uint256)
    signer: address = ecrecover(digest, v, extract32(signature, 0), extract32(signature, 32))
    assert signer == {owner} and spin != digest
    return 0x1626ba7e
"""


def call(function, *arguments):
    kinds = function[function.index("(") + 1 : -1].split(",")
    return keccak(function.encode())[:4] + encode(kinds, arguments)


def typed_signature(account, kind, **fields):
    """EIP-712 by eth-account. Each field is given as (type, value)."""
    types = {kind: [{"name": name, "type": each[0]} for name, each in fields.items()]}
    message = {name: each[1] for name, each in fields.items()}
    return bytes(account.sign_typed_data(DOMAIN, types, message).signature)


def cancellation(wallet, authorization):
    nonce = bytes.fromhex(authorization.nonce[2:])
    fields = {"authorizer": ("address", wallet.address), "nonce": ("bytes32", nonce)}
    signature = typed_signature(wallet.account, "CancelAuthorization", **fields)
    return call("cancelAuthorization(address,bytes32,bytes)", wallet.address, nonce, signature)


def drain(chain, address):
    everything = call("transfer(address,uint256)", Account.create().address, chain.balance(address))
    chain.send(everything, sender=address)


def resigned(authorization, change):
    return msgspec.structs.replace(authorization, signature=change(authorization.signature))


def high_s(signature):
    """The twin signature, which recovers to the same key."""
    s = ORDER - int.from_bytes(signature[32:64])
    return signature[:32] + s.to_bytes(32) + bytes([55 - signature[64]])


def low_v(signature):
    return signature[:64] + bytes([signature[64] - 27])


@functools.cache
def _compiled(source):
    return vyper.compile_code(source, output_formats=["bytecode_runtime"])["bytecode_runtime"]


def place(chain, source):
    address = Account.create().address
    chain.ask("anvil_setCode", address, _compiled(source))
    return address


def smart_wallet(chain, owner, rounds=0):
    """The address of an EIP-1271 wallet that hashes `rounds` times before it answers."""
    return place(chain, _WALLET.format(owner=owner, rounds=rounds))


def mute_contract(chain):
    return place(chain, "@external\ndef ping():\n    pass\n")


def delegate(chain, account, to):
    """EIP-7702, in a real transaction. The zero address clears a delegation."""
    sponsor = Account.create()
    chain.give_ether(sponsor.address)
    nonce = int(chain.ask("eth_getTransactionCount", account.address, "latest"), 16)
    wish = account.sign_authorization({"chainId": NETWORK.chain_id, "address": to, "nonce": nonce})
    fees = {"gas": 200_000, "maxFeePerGas": 10**9, "maxPriorityFeePerGas": 1}
    envelope = {"chainId": NETWORK.chain_id, "nonce": 0, "to": sponsor.address}
    signed = sponsor.sign_transaction(envelope | fees | {"authorizationList": [wish]})
    chain.ask("eth_sendRawTransactionSync", signed.raw_transaction.to_0x_hex())


def send(chain, sender, receiver, amount):
    """A plain transfer, as from someone's own wallet."""
    chain.mint(sender, amount)
    return chain.send(call("transfer(address,uint256)", receiver, amount), sender=sender)
