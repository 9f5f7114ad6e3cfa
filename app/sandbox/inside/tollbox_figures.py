"""A matplotlib backend for which showing a figure means saving it under out/."""

import itertools
import os
from typing import Any

from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

OUT = "/sandbox/out" if os.path.ismount("/sandbox") else "/tmp/work/out"


class FigureManager(FigureManagerBase):
    def show(self) -> None:
        os.makedirs(OUT, exist_ok=True)
        paths = (f"{OUT}/figure-{number}.png" for number in itertools.count(1))
        self.canvas.figure.savefig(next(path for path in paths if not os.path.exists(path)))
        self.shown = True

    @classmethod
    def pyplot_show(cls, *, block: Any = None) -> None:
        from matplotlib import pyplot  # noqa: PLC0415 - pyplot is what imports this module

        for number in pyplot.get_fignums():
            figure = pyplot.figure(number)
            if not getattr(figure.canvas.manager, "shown", False):
                figure.show()
        # As when a person closes the windows: what is plotted next starts a new figure.
        pyplot.close("all")


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager
