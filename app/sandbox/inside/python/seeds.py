"""Gives a fork its own random numbers. OpenSSL sees to that itself, from the process's id."""

import gc
import sys


class Seeds:
    def __init__(self) -> None:
        """Finds the generators that the libraries have made so far."""
        gc.unfreeze()
        kind = getattr(sys.modules.get("random"), "Random", ())
        self._generators = [each for each in gc.get_objects() if type(each) is kind]
        gc.freeze()

    def renew(self) -> None:
        for generator in self._generators:
            generator.seed()
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed()
