# pragma version 0.4.3
# A stand-in for Multicall3 on the local chain, with the reading functions that x402's SDKs use.
# After a change: vyper -f bytecode_runtime app/devnet/multicall.vy > app/devnet/multicall.hex

struct Call:
    target: address
    data: Bytes[1024]

struct Call3:
    target: address
    allowFailure: bool
    data: Bytes[1024]

struct Result:
    success: bool
    data: Bytes[128]


@external
def aggregate(calls: DynArray[Call, 300]) -> (uint256, DynArray[Bytes[128], 300]):
    results: DynArray[Bytes[128], 300] = []
    for each: Call in calls:
        results.append(self._call(each.target, each.data, False).data)
    return block.number, results


@external
def tryAggregate(requireSuccess: bool, calls: DynArray[Call, 16]) -> DynArray[Result, 16]:
    results: DynArray[Result, 16] = []
    for each: Call in calls:
        results.append(self._call(each.target, each.data, not requireSuccess))
    return results


@external
def aggregate3(calls: DynArray[Call3, 16]) -> DynArray[Result, 16]:
    results: DynArray[Result, 16] = []
    for each: Call3 in calls:
        results.append(self._call(each.target, each.data, each.allowFailure))
    return results


@internal
def _call(target: address, data: Bytes[1024], mayFail: bool) -> Result:
    success: bool = False
    answer: Bytes[128] = b""
    success, answer = raw_call(target, data, max_outsize=128, revert_on_failure=False)
    assert success or mayFail, "Multicall3: call failed"
    return Result(success=success, data=answer)
