"""Seeded choices of fault and of moment, and a count of the faults that happened."""

import asyncio
import random
from collections import Counter, deque


class FaultPicker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.happened = Counter()
        self.calm = False
        """While true, no fault is left to chance."""
        self.planned = deque()
        """The next picks, which come before any that is left to chance."""

    def pick(self, odds):
        """One of the faults in `odds`, each with its chance, or None."""
        if self.planned:
            fault = self.planned.popleft()
        elif self.calm:
            return None
        else:
            [fault] = self.random.choices([*odds, None], [*odds.values(), 1 - sum(odds.values())])
        if fault:
            self.happened[fault] += 1
        return fault


class Progress:
    """Spaces faults by calls and not by time, so that a slow machine gets no more of them."""

    def __init__(self, calls):
        self.calls, self.finished = calls, 0

    async def moments(self, random, calls_each, fewest):
        """Yields at a random point in each stretch of about `calls_each` calls."""
        count = max(fewest, self.calls // calls_each)
        for stretch in range(count):
            moment = (stretch + random.random()) * self.calls / (count + 1)
            await self.until(lambda moment=moment: self.finished >= moment)
            await asyncio.sleep(random.uniform(0, 0.1))
            if self.finished == self.calls:
                return
            yield

    async def until(self, condition):
        """Waits until `condition()` is true or the last call has ended."""
        while self.finished < self.calls and not condition():
            await asyncio.sleep(0.02)
