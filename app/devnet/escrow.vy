# pragma version 0.4.3
# A stand-in for x402's batch-settlement escrow, with its interface, its checks and its events.
# Unlike the real one, it takes vouchers only from plain keys, and at most 50 claims at once.
# After a change: vyper -f bytecode_runtime app/devnet/escrow.vy > app/devnet/escrow.hex

struct Config:
    payer: address
    payerAuthorizer: address
    receiver: address
    receiverAuthorizer: address
    token: address
    withdrawDelay: uint40
    salt: bytes32

struct Voucher:
    config: Config
    most: uint128

struct Row:
    voucher: Voucher
    signature: Bytes[65]
    total: uint128

struct Channel:
    balance: uint128
    claimed: uint128

struct Withdrawal:
    amount: uint128
    started: uint40

struct Receiver:
    claimed: uint128
    settled: uint128

interface Token:
    def balanceOf(owner: address) -> uint256: view
    def transfer(receiver: address, amount: uint256) -> bool: nonpayable

interface Collector:
    def collect(payer: address, token: address, amount: uint256, channel: bytes32, data: Bytes[2208]): nonpayable

event Settled:
    receiver: indexed(address)
    token: indexed(address)
    sender: indexed(address)
    amount: uint128

event Refunded:
    channelId: indexed(bytes32)
    sender: indexed(address)
    amount: uint128

ROWS: constant(uint256) = 50
HALF_ORDER: constant(uint256) = 57896044618658097711785492504343953926418782139537452191302581570759080747168
DOMAIN: constant(bytes32) = keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
CONFIG: constant(bytes32) = keccak256("ChannelConfig(address payer,address payerAuthorizer,address receiver,address receiverAuthorizer,address token,uint40 withdrawDelay,bytes32 salt)")
VOUCHER: constant(bytes32) = keccak256("Voucher(bytes32 channelId,uint128 maxClaimableAmount)")
REFUND: constant(bytes32) = keccak256("Refund(bytes32 channelId,uint256 nonce,uint128 amount)")
ENTRY: constant(bytes32) = keccak256("ClaimEntry(bytes32 channelId,uint128 maxClaimableAmount,uint128 totalClaimed)")
BATCH: constant(bytes32) = keccak256("ClaimBatch(ClaimEntry[] claims)ClaimEntry(bytes32 channelId,uint128 maxClaimableAmount,uint128 totalClaimed)")

channels: public(HashMap[bytes32, Channel])
pendingWithdrawals: public(HashMap[bytes32, Withdrawal])
refundNonce: public(HashMap[bytes32, uint256])
receivers: public(HashMap[address, HashMap[address, Receiver]])


@external
def deposit(config: Config, amount: uint128, collector: address, data: Bytes[2208]):
    assert amount > 0, "zero deposit"
    assert config.withdrawDelay >= 900 and config.withdrawDelay <= 30 * 86400, "withdraw delay"
    assert empty(address) not in [config.payer, config.receiver, config.receiverAuthorizer], "invalid channel"
    id: bytes32 = self._id(config)
    self.channels[id].balance += amount
    before: uint256 = staticcall Token(config.token).balanceOf(self)
    extcall Collector(collector).collect(config.payer, config.token, convert(amount, uint256), id, data)
    assert staticcall Token(config.token).balanceOf(self) == before + convert(amount, uint256), "not collected"


@external
def claim(rows: DynArray[Row, ROWS]):
    for row: Row in rows:
        assert msg.sender in [row.voucher.config.receiver, row.voucher.config.receiverAuthorizer], "not authorized"
        self._claim(row)


@external
def claimWithSignature(rows: DynArray[Row, ROWS], signature: Bytes[65]):
    assert len(rows) > 0, "empty batch"
    entries: DynArray[bytes32, ROWS] = []
    for row: Row in rows:
        assert row.voucher.config.receiverAuthorizer == rows[0].voucher.config.receiverAuthorizer, "not authorized"
        entries.append(keccak256(abi_encode(ENTRY, self._id(row.voucher.config), row.voucher.most, row.total)))
    joined: bytes32 = keccak256(slice(abi_encode(entries), 64, 32 * len(entries)))
    self._check(keccak256(abi_encode(BATCH, joined)), signature, rows[0].voucher.config.receiverAuthorizer)
    for row: Row in rows:
        self._claim(row)


@external
def settle(receiver: address, token: address):
    owed: uint128 = self.receivers[receiver][token].claimed - self.receivers[receiver][token].settled
    if owed > 0:
        self.receivers[receiver][token].settled += owed
        assert extcall Token(token).transfer(receiver, convert(owed, uint256))
        log Settled(receiver=receiver, token=token, sender=msg.sender, amount=owed)


@external
def refund(config: Config, amount: uint128):
    assert msg.sender in [config.receiver, config.receiverAuthorizer], "not authorized"
    self._refund(config, amount)


@external
def refundWithSignature(config: Config, amount: uint128, nonce: uint256, signature: Bytes[65]):
    id: bytes32 = self._id(config)
    assert nonce == self.refundNonce[id], "invalid refund nonce"
    self._check(keccak256(abi_encode(REFUND, id, nonce, amount)), signature, config.receiverAuthorizer)
    self._refund(config, amount)


@external
def initiateWithdraw(config: Config, amount: uint128):
    id: bytes32 = self._id(config)
    assert msg.sender in [config.payer, config.payerAuthorizer], "not authorized"
    assert self.pendingWithdrawals[id].started == 0, "withdrawal already pending"
    assert amount > 0 and amount <= self.channels[id].balance - self.channels[id].claimed, "withdrawal amount"
    self.pendingWithdrawals[id] = Withdrawal(amount=amount, started=convert(block.timestamp, uint40))


@external
def finalizeWithdraw(config: Config):
    id: bytes32 = self._id(config)
    pending: Withdrawal = self.pendingWithdrawals[id]
    assert msg.sender in [config.payer, config.payerAuthorizer], "not authorized"
    assert pending.started != 0, "no withdrawal pending"
    assert block.timestamp >= convert(pending.started + config.withdrawDelay, uint256), "withdraw delay not elapsed"
    self.pendingWithdrawals[id] = empty(Withdrawal)
    self._pay_back(config, id, pending.amount)


@external
def multicall(calls: DynArray[Bytes[1024], 4]) -> DynArray[Bytes[32], 4]:
    results: DynArray[Bytes[32], 4] = []
    for data: Bytes[1024] in calls:
        results.append(raw_call(self, data, max_outsize=32, is_delegate_call=True))
    return results


@internal
def _claim(row: Row):
    config: Config = row.voucher.config
    id: bytes32 = self._id(config)
    if row.total <= self.channels[id].claimed:
        return
    assert row.total <= row.voucher.most, "claim exceeds ceiling"
    assert row.total <= self.channels[id].balance, "claim exceeds balance"
    signer: address = config.payer if config.payerAuthorizer == empty(address) else config.payerAuthorizer
    self._check(keccak256(abi_encode(VOUCHER, id, row.voucher.most)), row.signature, signer)
    self.receivers[config.receiver][config.token].claimed += row.total - self.channels[id].claimed
    self.channels[id].claimed = row.total


@internal
def _refund(config: Config, amount: uint128):
    assert amount > 0, "zero refund"
    id: bytes32 = self._id(config)
    self.refundNonce[id] += 1
    paid: uint128 = self._pay_back(config, id, amount)
    if paid >= self.pendingWithdrawals[id].amount:
        self.pendingWithdrawals[id] = empty(Withdrawal)
    else:
        self.pendingWithdrawals[id].amount -= paid
    log Refunded(channelId=id, sender=msg.sender, amount=paid)


@internal
def _pay_back(config: Config, id: bytes32, most: uint128) -> uint128:
    paid: uint128 = min(most, self.channels[id].balance - self.channels[id].claimed)
    self.channels[id].balance -= paid
    assert extcall Token(config.token).transfer(config.payer, convert(paid, uint256))
    return paid


@view
@internal
def _id(config: Config) -> bytes32:
    return self._digest(keccak256(abi_encode(CONFIG, config)))


@view
@internal
def _digest(message: bytes32) -> bytes32:
    domain: bytes32 = keccak256(abi_encode(DOMAIN, keccak256("x402 Batch Settlement"), keccak256("1"), chain.id, self))
    return keccak256(concat(x"1901", domain, message))


@view
@internal
def _check(message: bytes32, signature: Bytes[65], signer: address):
    s: uint256 = extract32(signature, 32, output_type=uint256)
    v: uint256 = convert(slice(signature, 64, 1), uint256)
    found: address = ecrecover(self._digest(message), v, extract32(signature, 0, output_type=uint256), s)
    assert s <= HALF_ORDER and found == signer and found != empty(address), "invalid signature"
