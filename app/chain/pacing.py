"""Keeps requests to the node within a budget, and slows down when the node asks for that."""

import asyncio
import time
from collections import deque
from contextlib import nullcontext

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8
# After a refusal the rate drops to this share of what was being sent, and doubles each minute.
_SLOWDOWN, _DOUBLING_SECONDS = 0.8, 60
# Free plans allow more than this, so one refusal in a quiet second says nothing of the limit.
_LEAST_LIMIT = 10


class Pacer:
    def __init__(self, per_second: float) -> None:
        self._budget = self._slowed_to = per_second
        self._sent: deque[float] = deque()
        self._pause = self._resume_at = 0.0
        self._usual_line, self._front = asyncio.Lock(), asyncio.Lock()

    @property
    def rate(self) -> float:
        doublings = min(max(0, time.monotonic() - self._resume_at) / _DOUBLING_SECONDS, 30)
        return float(min(self._budget, self._slowed_to * 2**doublings))

    async def wait(self, *, urgent: bool) -> None:
        """Returns when a request may be sent. An urgent one passes those that are not."""
        async with nullcontext() if urgent else self._usual_line, self._front:
            while (delay := self._delay()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(delay)
            self._sent.append(time.monotonic())

    def note_accepted(self) -> None:
        if time.monotonic() > self._resume_at:
            self._pause = 0

    def note_refused(self, retry_after: float = 0) -> bool:
        """Pauses all requests. False if they were paused already, as by the rest of a burst."""
        if (now := time.monotonic()) < self._resume_at:
            return False
        self._slowed_to = max(1, _SLOWDOWN * min(self.rate, max(len(self._sent), _LEAST_LIMIT)))
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE, retry_after), _LONGEST_PAUSE)
        self._resume_at = now + self._pause
        return True

    def _delay(self) -> float:
        now = time.monotonic()
        while self._sent and self._sent[0] <= now - 1:
            self._sent.popleft()
        is_full = len(self._sent) >= max(1, int(self.rate))
        return max(self._resume_at, self._sent[0] + 1 if is_full else 0) - now
