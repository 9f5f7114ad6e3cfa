"""Waits for all the settlements under way at once: one look at each new block serves them all."""

import asyncio
import time
from contextlib import suppress

import structlog

from app.chain.reader import NONCE_USED, Chain
from app.chain.rpc import ChainError
from app.chain.settlement import Refused, Settlement, Unknown
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.usdc import CANCELED, TRANSFER, USED, address_topic

log = structlog.get_logger()

REVERTED = Refused("invalid_transaction_state")

_POLL_SECONDS, _LONGEST_PAUSE = 0.25, 2
_TICK_SECONDS = 0.05
# A transaction's own receipt is asked for when the logs have not shown it by then.
_RECEIPT_SECONDS = 3


class _Watch:
    def __init__(self, authorization: Authorization, tx: str | None, first_block: int) -> None:
        self.authorization, self.tx, self.next_block = authorization, tx, first_block
        self.scan_from = first_block
        """Each block is scanned twice, in case the node was behind the first time."""
        self.started = time.monotonic()
        self.receipt_after: float = _RECEIPT_SECONDS
        self.outcome: asyncio.Future[Settlement] = asyncio.get_running_loop().create_future()

    @property
    def age(self) -> float:
        return time.monotonic() - self.started


class Watcher:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._watches: set[_Watch] = set()
        self._running: asyncio.Task[None] | None = None
        self._has_timed_blocks = False
        """As on Base. A local chain mines each transaction at once."""
        self._scan_at = 0.0
        self._height = 0

    async def outcome(
        self, authorization: Authorization, tx: str | None, first_block: int, seconds: float
    ) -> Settlement:
        """What becomes of it from `first_block` on, whoever sends it. `tx` is our own try."""
        watch = _Watch(authorization, tx, first_block)
        self._watches.add(watch)
        if first_block <= self._height:  # As from a facilitator, which answers after the block.
            self._scan_at = 0.0
        self._running = self._running or asyncio.create_task(self._run())
        try:
            return await asyncio.wait_for(watch.outcome, seconds)
        except TimeoutError:
            return Unknown()
        finally:
            self._watches.discard(watch)
            if not self._watches and self._running:
                self._running.cancel()
                self._running = None

    async def _run(self) -> None:
        self._scan_at = 0.0
        while True:
            try:
                if time.monotonic() >= self._scan_at:
                    self._scan_at = time.monotonic() + 1  # Stands if the node fails.
                    self._scan_at = await self._scan() + time.monotonic()
            except (ChainError, LookupError, ValueError, TypeError) as error:
                log.warning("watch_failed", reason=str(error))
            due = [each for each in self._watches if each.tx and each.age >= each.receipt_after]
            await asyncio.gather(*map(self._read_receipt, due))
            await asyncio.sleep(min(self._scan_at - time.monotonic(), _TICK_SECONDS))

    async def _scan(self) -> float:
        """Reads the new blocks, if there are any. Returns how long to wait for the next."""
        head = await self._chain.head(fresh=True, urgent=True)
        last = self._height = int(head["number"], 16)
        if watches := [each for each in self._watches if each.next_block <= last]:
            payers = sorted({address_topic(each.authorization.payer) for each in watches})
            first = min(each.scan_from for each in watches)
            scan = self._chain.logs([[USED, CANCELED, TRANSFER], payers], first, last, urgent=True)
            logs = [each async for each in scan]
            ended = {tuple(each["topics"][1:]) for each in logs if each["topics"][0] != TRANSFER}
            for watch in watches:
                watch.scan_from, watch.next_block = watch.next_block, last + 1
                authorization = watch.authorization
                if (address_topic(authorization.payer), authorization.nonce) in ended:
                    paid = self._chain.paid_in({"logs": logs}, authorization)
                    self._end(watch, paid or Refused(NONCE_USED, final=True))
                elif watch.tx in head.get("transactions", ()):
                    watch.receipt_after = 0  # It was mined and left no log, so it reverted.
        if any(each.next_block <= last for each in self._watches):  # It came during the scan.
            return 0
        longest = max((each.age for each in self._watches), default=0)
        self._has_timed_blocks |= longest > _POLL_SECONDS
        if not self._has_timed_blocks:
            return 0.001 + longest / 2
        interval = self._chain.block_seconds
        until_next = int(head["timestamp"], 16) + interval - time.time()
        # A timestamp has whole seconds, so it cannot say when a faster block is due.
        expected = min(until_next, interval) if interval > 1 else 0
        # A block that is long overdue is asked for less and less often.
        return min(max(expected, _POLL_SECONDS, min(-until_next, longest) / 4), _LONGEST_PAUSE)

    async def _read_receipt(self, watch: _Watch) -> None:
        watch.receipt_after = 2 * max(watch.age, _POLL_SECONDS)
        with suppress(ChainError, LookupError, ValueError, TypeError):
            if receipt := await self._chain.receipt(str(watch.tx), urgent=True):
                if paid := self._chain.paid_in(receipt, watch.authorization):
                    self._end(watch, paid)
                elif receipt.get("status") == "0x0":
                    self._end(watch, REVERTED)

    def _end(self, watch: _Watch, settlement: Settlement) -> None:
        self._has_timed_blocks = watch.age > _POLL_SECONDS
        self._watches.discard(watch)
        if not watch.outcome.done():
            watch.outcome.set_result(settlement)
