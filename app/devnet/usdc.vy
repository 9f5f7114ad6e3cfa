# pragma version 0.4.3
# A stand-in for USDC on the local chain: ERC-20 and EIP-3009, with USDC's checks and messages.
# Anyone may mint, blacklist and pause. It has no constructor, since it is placed, not deployed.
# After a change: vyper -f bytecode_runtime app/devnet/usdc.vy > app/devnet/usdc.hex

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    value: uint256

event Approval:
    owner: indexed(address)
    spender: indexed(address)
    value: uint256

event AuthorizationUsed:
    authorizer: indexed(address)
    nonce: indexed(bytes32)

event AuthorizationCanceled:
    authorizer: indexed(address)
    nonce: indexed(bytes32)

name: public(constant(String[4])) = "USDC"
symbol: public(constant(String[4])) = "USDC"
version: public(constant(String[1])) = "2"
decimals: public(constant(uint8)) = 6

LONGEST: constant(uint256) = 2048
HALF_ORDER: constant(uint256) = 57896044618658097711785492504343953926418782139537452191302581570759080747168
DOMAIN: constant(bytes32) = keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
TRANSFER: constant(bytes32) = keccak256("TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)")
RECEIVE: constant(bytes32) = keccak256("ReceiveWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)")
CANCEL: constant(bytes32) = keccak256("CancelAuthorization(address authorizer,bytes32 nonce)")

totalSupply: public(uint256)
balanceOf: public(HashMap[address, uint256])
allowance: public(HashMap[address, HashMap[address, uint256]])
authorizationState: public(HashMap[address, HashMap[bytes32, bool]])
isBlacklisted: public(HashMap[address, bool])
paused: public(bool)


@external
def mint(receiver: address, amount: uint256):
    self.totalSupply += amount
    self.balanceOf[receiver] += amount
    log Transfer(sender=empty(address), receiver=receiver, value=amount)


@external
def setBlacklisted(account: address, listed: bool):
    self.isBlacklisted[account] = listed


@external
def setPaused(stopped: bool):
    self.paused = stopped


@external
def transfer(receiver: address, amount: uint256) -> bool:
    self._allow(msg.sender, receiver)
    self._move(msg.sender, receiver, amount)
    return True


@external
def approve(spender: address, amount: uint256) -> bool:
    assert not self.paused, "Pausable: paused"
    self.allowance[msg.sender][spender] = amount
    log Approval(owner=msg.sender, spender=spender, value=amount)
    return True


@external
def transferFrom(owner: address, receiver: address, amount: uint256) -> bool:
    self._allow(owner, receiver)
    assert amount <= self.allowance[owner][msg.sender], "ERC20: transfer amount exceeds allowance"
    self.allowance[owner][msg.sender] -= amount
    self._move(owner, receiver, amount)
    return True


@external
@view
def DOMAIN_SEPARATOR() -> bytes32:
    return self._domain()


@external
def transferWithAuthorization(payer: address, payee: address, amount: uint256, after: uint256, before: uint256, nonce: bytes32, signature: Bytes[LONGEST]):
    self._settle(TRANSFER, payer, payee, amount, after, before, nonce, signature)


@external
def receiveWithAuthorization(payer: address, payee: address, amount: uint256, after: uint256, before: uint256, nonce: bytes32, signature: Bytes[LONGEST]):
    self._settle(RECEIVE, payer, payee, amount, after, before, nonce, signature)


@external
def cancelAuthorization(payer: address, nonce: bytes32, signature: Bytes[LONGEST]):
    self._cancel(payer, nonce, signature)


# Vyper has no overloading, so the forms that take (v, r, s) are told apart here.
@external
def __default__():
    selector: Bytes[4] = slice(msg.data, 0, 4)
    payer: address = abi_decode(slice(msg.data, 4, 32), address)
    if selector == method_id("cancelAuthorization(address,bytes32,uint8,bytes32,bytes32)"):
        canceled: bytes32 = convert(slice(msg.data, 36, 32), bytes32)
        self._cancel(payer, canceled, concat(slice(msg.data, 100, 64), slice(msg.data, 99, 1)))
        return
    kind: bytes32 = TRANSFER
    if selector != method_id("transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,uint8,bytes32,bytes32)"):
        assert selector == method_id("receiveWithAuthorization(address,address,uint256,uint256,uint256,bytes32,uint8,bytes32,bytes32)")
        kind = RECEIVE
    self._settle(
        kind,
        payer,
        abi_decode(slice(msg.data, 36, 32), address),
        convert(slice(msg.data, 68, 32), uint256),
        convert(slice(msg.data, 100, 32), uint256),
        convert(slice(msg.data, 132, 32), uint256),
        convert(slice(msg.data, 164, 32), bytes32),
        concat(slice(msg.data, 228, 64), slice(msg.data, 227, 1)),
    )


@internal
def _settle(kind: bytes32, payer: address, payee: address, amount: uint256, after: uint256, before: uint256, nonce: bytes32, signature: Bytes[LONGEST]):
    self._allow(payer, payee)
    assert kind == TRANSFER or payee == msg.sender, "FiatTokenV2: caller must be the payee"
    assert block.timestamp > after, "FiatTokenV2: authorization is not yet valid"
    assert block.timestamp < before, "FiatTokenV2: authorization is expired"
    self._spend(payer, nonce, keccak256(abi_encode(kind, payer, payee, amount, after, before, nonce)), signature)
    log AuthorizationUsed(authorizer=payer, nonce=nonce)
    self._move(payer, payee, amount)


@internal
def _cancel(payer: address, nonce: bytes32, signature: Bytes[LONGEST]):
    assert not self.paused, "Pausable: paused"
    self._spend(payer, nonce, keccak256(abi_encode(CANCEL, payer, nonce)), signature)
    log AuthorizationCanceled(authorizer=payer, nonce=nonce)


@internal
def _spend(payer: address, nonce: bytes32, message: bytes32, signature: Bytes[LONGEST]):
    assert not self.authorizationState[payer][nonce], "FiatTokenV2: authorization is used or canceled"
    digest: bytes32 = keccak256(concat(b"\x19\x01", self._domain(), message))
    assert self._signed(payer, digest, signature), "FiatTokenV2: invalid signature"
    self.authorizationState[payer][nonce] = True


@internal
@view
def _signed(payer: address, digest: bytes32, signature: Bytes[LONGEST]) -> bool:
    if payer.is_contract:
        answered: bool = False
        answer: Bytes[32] = b""
        answered, answer = raw_call(
            payer,
            abi_encode(digest, signature, method_id=method_id("isValidSignature(bytes32,bytes)")),
            max_outsize=32,
            is_static_call=True,
            revert_on_failure=False,
        )
        return answered and answer == abi_encode(0x1626ba7e)
    assert len(signature) == 65, "ECRecover: invalid signature length"
    s: uint256 = extract32(signature, 32, output_type=uint256)
    v: uint256 = convert(slice(signature, 64, 1), uint256)
    assert s <= HALF_ORDER, "ECRecover: invalid signature 's' value"
    assert v == 27 or v == 28, "ECRecover: invalid signature 'v' value"
    signer: address = ecrecover(digest, v, extract32(signature, 0, output_type=uint256), s)
    assert signer != empty(address), "ECRecover: invalid signature"
    return signer == payer


@internal
@view
def _domain() -> bytes32:
    return keccak256(abi_encode(DOMAIN, keccak256(name), keccak256(version), chain.id, self))


@internal
@view
def _allow(sender: address, receiver: address):
    assert not self.paused, "Pausable: paused"
    assert receiver != self and not self.isBlacklisted[sender] and not self.isBlacklisted[receiver], "Blacklistable: account is blacklisted"


@internal
def _move(sender: address, receiver: address, amount: uint256):
    assert receiver != empty(address), "ERC20: transfer to the zero address"
    assert amount <= self.balanceOf[sender], "ERC20: transfer amount exceeds balance"
    self.balanceOf[sender] -= amount
    self.balanceOf[receiver] += amount
    log Transfer(sender=sender, receiver=receiver, value=amount)
