"""The memory that large bodies share, each from its arrival to the end of its request."""

import asyncio
import gc
import time

from app.units import MIB
from tollbox.contract.errors import UnavailableError

ROOM_BYTES = 128 * MIB
# Less than the 30 s of silence after which the listener takes a body for too slow.
WAIT_SECONDS = 20
MAX_WAITING = 64
_PAUSE_SECONDS = 0.02
_COLLECT_AFTER_BYTES = 32 * MIB
# A body is parsed, decoded and packed for its sandbox. If a string has one emoji, Python also
# keeps every character of it in four bytes.
_ASCII_COPIES, _UNICODE_COPIES = 3, 7


class Share:
    """One body's part of the room."""

    def __init__(self) -> None:
        self.taken, self.copies, self.may_wait = 0, _ASCII_COPIES, float(WAIT_SECONDS)


class BodyMemory:
    """Counts what has arrived and not what was declared, so that holding room takes sending it.

    One body at a time may go past the room, or unfinished ones could all wait for each other."""

    def __init__(self) -> None:
        self._free, self._waiting, self._uncollected = ROOM_BYTES, 0, 0
        self._past_the_room: Share | None = None

    async def grow(self, share: Share, body: bytearray, added: int, beside: int = 0) -> None:
        """Waits for room for `body`, whose last `added` bytes are new. Raises UnavailableError."""
        new = body[-added - 1 :] if share.taken else body
        if not new.isascii() or b"\\u" in new:
            share.copies = _UNICODE_COPIES
        more = len(body) * share.copies + beside - share.taken
        while more > self._free and self._past_the_room not in (None, share):
            await self._pause(share)
        if more > self._free:
            self._past_the_room = share
        self._free, share.taken = self._free - more, share.taken + more
        # A refused body lives on in its error's reference cycles, and Python starts a collection
        # by the number of objects, whatever their size.
        if self._uncollected > _COLLECT_AFTER_BYTES:
            self._uncollected = 0
            gc.collect()

    def give_back(self, share: Share) -> None:
        self._free += share.taken
        self._uncollected += share.taken
        if self._past_the_room is share or self._free >= 0:
            self._past_the_room = None

    async def _pause(self, share: Share) -> None:
        if share.may_wait <= 0 or self._waiting >= MAX_WAITING:
            message = "Too many large requests are here at once. Nothing was charged."
            raise UnavailableError("busy", message)
        self._waiting, started = self._waiting + 1, time.monotonic()
        try:
            await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            self._waiting -= 1
            share.may_wait -= time.monotonic() - started
