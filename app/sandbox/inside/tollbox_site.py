"""Runs at every start of the runtime's Pythons, which look for a library in this order: what pip
installed in ~/.local, the layer that was fetched for this program, and the runtime's own."""

import os
import site
import sys

LAYER = "/packages/python"


def _put_first(folder: str) -> bool:
    """After the standard library, which a package of the same name must not hide."""
    if folder in sys.path:
        return False
    at = next(at for at, path in enumerate(sys.path) if path.endswith(("/site-packages", LAYER)))
    later, sys.path[at:] = sys.path[at:], []
    site.addsitedir(folder)
    sys.path += later
    return True


def _let_pip_install() -> None:
    """In a virtual environment, as the runtime's Python is, pip would refuse to use ~/.local."""
    for module, check in (
        ("virtualenv", "running_under_virtualenv"),
        ("virtualenv", "virtualenv_no_global"),
        ("misc", "check_externally_managed"),
    ):
        found = __import__(f"pip._internal.utils.{module}", fromlist=[check])
        setattr(found, check, lambda: False)
    site.ENABLE_USER_SITE = True


def customize() -> None:
    """A virtual environment calls this twice."""
    # What starts a test case must run no code of a package.
    if "BOX_CASES" not in os.environ and os.path.exists(f"{LAYER}/.{sys.implementation.cache_tag}"):
        _put_first(LAYER)
    if not sys.flags.no_user_site and _put_first(own := site.getusersitepackages()):
        # Python would note that the folder is missing, and never see what is installed later.
        machinery = sys.modules["_frozen_importlib_external"]
        loaders = machinery._get_supported_file_loaders()
        sys.path_importer_cache[own] = machinery.FileFinder(own, *loaders)
    words = (os.path.basename(word) for word in sys.orig_argv[1:5])
    if any(word.rstrip("0123456789.") in ("pip", "-mpip") for word in words):
        _let_pip_install()
