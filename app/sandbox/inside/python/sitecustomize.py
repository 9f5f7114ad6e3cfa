"""Holds `python main.py` still, just before it opens main.py, until the program arrives.

The interpreter then runs the file itself, so no frame of ours is ever on the program's stack.
"""

import _signal
import atexit
import gc
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_CPUS_SHOWN = 8
hidden: list[object] = []


def read(size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        data += os.read(0, min(size - len(data), 2**16)) or os._exit(1)
    return data


def thaw_if_needed(collections_at_boot: int) -> None:
    """Frozen objects make exit quick, but could keep a file of the program's from being closed."""
    if gc.get_stats()[2]["collections"] == collections_at_boot:
        made = gc.get_objects()
        finalized = {kind for kind in set(map(type, made)) if hasattr(kind, "__del__")}
        if not finalized or all(
            type(each).__module__ == "_io" and (each.closed or not each.writable())
            for each in made
            if type(each) in finalized
        ):
            return
    gc.unfreeze()


def at_exit(collections_at_boot: int) -> None:
    try:
        thaw_if_needed(collections_at_boot)
    except Exception:
        gc.unfreeze()


def load(name: str) -> "Any":
    """A program finds none of its modules imported, and so can bring its own of the same name."""
    before, module = set(sys.modules), __import__(name)
    hidden.extend(sys.modules.pop(each) for each in sys.modules.keys() - before)
    return module


def receive_job(main: int, inside: str, trees: "Any") -> None:
    """sandbox.py describes its format."""
    code, archive, stdin, start = map(int, read(40).split())
    os.write(main, read(code))
    os.close(main)
    given = marshal.loads(read(start)) if start else {}
    os.rename("main.py", given.get("main", "main.py"))
    if archive:
        os.system(f"sh {inside}/unpack.sh {archive}")
        for finder in filter(None, sys.path_importer_cache.values()):
            finder.invalidate_caches()  # type: ignore[attr-defined]
    if stdin:
        with open("/tmp/home/.stdin", "wb") as file:
            file.write(read(stdin))
        os.close(0)
        os.set_inheritable(os.open("/tmp/home/.stdin", os.O_RDONLY), True)
        # The old one has noted that a pipe cannot seek.
        fresh = open(0, errors=sys.stdin.errors, newline="\n", closefd=False)  # noqa: SIM115
        fresh.buffer.raw.name = "<stdin>"  # type: ignore[attr-defined]
        vars(sys).update(stdin=fresh, __stdin__=fresh)
    if command := given.get("command"):
        trees.make(marshal.loads(given["build"]) if given["build"] else [])
        for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(ignored, _signal.SIG_DFL)
        os.execve(command[0], command, os.environ | given["env"])
    sys.argv += given.get("args", ())
    sys.orig_argv += given.get("args", ())


def wait() -> None:
    inside = os.path.dirname(here := os.environ.pop("PYTHONPATH"))
    os.environ.pop("BOX_CASES", "")
    role = os.environ.pop("BOX_ROLE", "")
    trees = load("trees") if "ONLINE_JUDGE" in os.environ else None
    helper: Any = load(role) if role else None
    sys.path.remove(here)
    for module in os.environ.pop("BOX_PRELOAD").split():
        try:  # noqa: SIM105 - contextlib would be one more import for every program.
            __import__(module)
        except ImportError:  # The version that an operator has chosen may lack it.
            pass
    if (os.cpu_count() or 1) > MOST_CPUS_SHOWN:
        # A pool with a worker for each of a large host's cores would hit the process limit.
        os.cpu_count = lambda: MOST_CPUS_SHOWN
    exec(compile("def warm(x): return f'{x}'\nwarm([1])", "<warm>", "exec"), {})
    # Python would find this out when the program has come: main.py is no zip file or folder.
    sys.path_importer_cache[os.path.abspath("main.py")] = None
    gc.collect(0)
    gc.freeze()
    atexit.register(at_exit, gc.get_stats()[2]["collections"])

    if role == "template":
        helper.serve(inside)
    if role == "case_supervisor":
        sys.argv += (arguments := helper.supervise())
        sys.orig_argv += arguments
        return
    main = os.open("main.py", os.O_WRONLY | os.O_CREAT, 0o644)
    os.write(1, b"R")
    if role == "template":
        helper.copy_pages_if_idle()
    try:
        receive_job(main, inside, trees)
    except OSError as error:  # Python would report it, and go on to run main.py.
        print(error, file=sys.stderr, flush=True)
        os._exit(126)


wait()
