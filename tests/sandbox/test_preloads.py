import pytest

from app.sandbox.languages import LANGUAGES
from app.sandbox.preloads import with_preloads
from app.sandbox.program import Program
from app.sandbox.tiers import TIERS

PYTHON = LANGUAGES["python"]


@pytest.mark.parametrize(
    ("code", "more", "name"),
    [
        ("import os, numpy as np", {}, "python+numpy"),
        ("import numpy\nfrom matplotlib.pyplot import plot", {}, "python+matplotlib"),
        ("import matplotlib.pyplot as p\nimport pandas", {}, "python+pandas+matplotlib"),
        ("from sklearn import svm", {"is_notebook": True}, "python+notebook+sklearn"),
        ("import numpy, os\nos.environ['A'] = ''\nimport pandas", {}, "python+numpy"),
        ("def f():\n    import pandas\n'''\nimport numpy\n'''\nimport pandas2", {}, "python"),
        ("import matplotlib", {"files": {"matplotlibrc": b""}}, "python"),
        ("import pandas", {"args": ("a",)}, "python+cold"),
        ("import seaborn, sklearn", {}, "python"),
    ],
)
def test_a_sandbox_imports_only_what_the_program_would_and_what_fits(code, more, name):
    assert Program(PYTHON, TIERS["basic"], code, 1, **more).boot.name == name


@pytest.mark.slow
@pytest.mark.parametrize("preload", PYTHON.preloads, ids=lambda each: each.package)
async def test_a_preload_imports_what_it_says_within_its_stated_memory(runner, preload):
    modules = {*preload.includes, *preload.modules}
    code = f"import {preload.package}, sys\nprint(sys.modules.keys() >= {modules})"
    code += "\nprint(*[line.split()[1] for line in open('/proc/self/status') if 'RssAnon' in line])"

    has_all, kib = (await runner.run(code, tier=TIERS["standard"])).stdout.split()

    assert has_all == "True"
    assert int(kib) * 1024 <= with_preloads(PYTHON.boot, (preload,)).idle_memory
