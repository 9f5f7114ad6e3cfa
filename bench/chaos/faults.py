"""Seeded choices of fault, and a count of those that happened."""

import random
from collections import Counter


class FaultPicker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.happened = Counter()
        self.calm = False

    def pick(self, odds):
        """One of the faults in `odds`, each with its chance, or None."""
        if self.calm:
            return None
        [fault] = self.random.choices([*odds, None], [*odds.values(), 1 - sum(odds.values())])
        if fault:
            self.happened[fault] += 1
        return fault
