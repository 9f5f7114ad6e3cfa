"""Lists the files that importing the common libraries reads: list_files.py OUTPUT"""

import importlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

COMMON = (
    *("numpy", "numpy.random", "pandas", "matplotlib.pyplot", "matplotlib.backends.backend_agg"),
    *("PIL.Image", "scipy.stats", "sklearn.ensemble", "sympy", "pytest", "tollbox_notebook"),
)

output = Path(sys.argv[1])
with tempfile.TemporaryDirectory() as cache:
    os.environ |= {"MPLCONFIGDIR": cache, "IPYTHONDIR": cache}
    for name in COMMON:
        with suppress(ModuleNotFoundError):  # An operator's package list may leave it out.
            importlib.import_module(name)

compiled = {vars(module).get("__cached__") for module in list(sys.modules.values()) if module}
mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
files = [path for path in compiled | mapped if path and path[0] == "/" and os.path.isfile(path)]
output.write_text("\n".join(sorted(files)))
