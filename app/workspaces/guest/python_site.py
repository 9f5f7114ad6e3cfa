"""Every Python's `sitecustomize` in a workspace. It leaves a user's virtual environment alone.

The runtime's Python is itself a virtual environment, and so has no user site. This gives it one,
~/.local, where pip then installs as it does for any Python that it cannot write to.
"""

import os
import site
import sys

# environment.py defines it above this file's first line.
_IS_RUNTIME = sys.prefix == globals().get("_RUNTIME")


def _add_user_site() -> None:
    site.ENABLE_USER_SITE = True
    first = next(at for at, path in enumerate(sys.path) if path.startswith(f"{sys.prefix}/"))
    runtime, sys.path[first:] = sys.path[first:], []
    site.addsitedir(site.getusersitepackages())
    sys.path += runtime


def _prepare_pip() -> None:
    if _IS_RUNTIME:
        # In a virtual environment pip refuses --user, and uninstalls nothing from the user site.
        for module, check in (
            ("virtualenv", "running_under_virtualenv"),
            ("virtualenv", "virtualenv_no_global"),
            ("misc", "check_externally_managed"),
        ):
            setattr(
                __import__(f"pip._internal.utils.{module}", fromlist=[check]), check, lambda: False
            )
    elif sys.prefix == sys.base_prefix:  # If it has no pip, it has the wheel that venvs get.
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
    if _IS_RUNTIME and not sys.flags.no_user_site:
        _add_user_site()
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
