"""The released names for preloading, which knew only of pandas."""

from app.sandbox.languages import LANGUAGES
from app.sandbox.preloads import imported, with_preloads

_PYTHON = LANGUAGES["python"]
PANDAS = with_preloads(_PYTHON.boot, tuple(it for it in _PYTHON.preloads if it.package == "pandas"))


def imports_pandas(code: str) -> bool:
    return "pandas" in imported(code)
