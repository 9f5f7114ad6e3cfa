"""The functions and events of the token, and of smart wallets, that we use."""

from eth_abi.abi import encode
from eth_abi.grammar import parse
from eth_utils.abi import event_signature_to_log_topic, function_signature_to_4byte_selector
from eth_utils.conversions import to_hex


def encode_call(signature: str, *arguments: object) -> bytes:
    """The data of a call. web3's contract objects give the same bytes, many times slower."""
    listed = parse(signature[signature.index("(") :]).components
    types = [each.to_type_str() for each in listed]
    return function_signature_to_4byte_selector(signature) + encode(types, arguments)


def address_topic(address: str) -> str:
    """An address as an indexed argument of an event."""
    return to_hex(encode(["address"], [address.lower()]))


USED = to_hex(event_signature_to_log_topic("AuthorizationUsed(address,bytes32)"))
CANCELED = to_hex(event_signature_to_log_topic("AuthorizationCanceled(address,bytes32)"))
TRANSFER = to_hex(event_signature_to_log_topic("Transfer(address,address,uint256)"))
