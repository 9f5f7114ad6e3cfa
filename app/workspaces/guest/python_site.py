"""Every Python's `sitecustomize` in a workspace."""

import os
import sys


def _prepare_pip() -> None:
    if sys.prefix == sys.base_prefix:  # If it has no pip, it has the wheel that venvs get.
        bundled = f"{os.path.dirname(os.__file__)}/ensurepip/_bundled"
        names = os.listdir(bundled) if os.path.isdir(bundled) else []
        sys.path += [f"{bundled}/{name}" for name in names if name.startswith("pip-")]


def _keep_history_off_the_disk() -> None:
    """Before 3.13, Python ignores PYTHON_HISTORY and writes to the home folder."""
    start_prompt = getattr(sys, "__interactivehook__", lambda: None)

    def start_elsewhere() -> None:
        home, os.environ["HOME"] = os.path.expanduser("~"), "/tmp/home"
        try:
            start_prompt()
        finally:
            os.environ["HOME"] = home

    vars(sys)["__interactivehook__"] = start_elsewhere


def _customize() -> None:
    sys.path.remove(os.path.dirname(__file__))
    words = (os.path.basename(word) for word in getattr(sys, "orig_argv", [])[1:5])
    if any(word.rstrip("0123456789.") in ("pip", "-mpip") for word in words):
        _prepare_pip()
    _keep_history_off_the_disk()
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # The one that this file stands in front of.
    except ModuleNotFoundError:
        pass
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _customize()
