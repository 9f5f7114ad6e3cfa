"""A preload: draws one chart and drops it, so that a program's own finds the fonts loaded."""

import io

from matplotlib.figure import Figure

with io.BytesIO() as picture:
    Figure().add_subplot(title="Chart").figure.savefig(picture)
