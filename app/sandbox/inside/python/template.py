"""Makes a booted interpreter a template, which copies itself into a new box for each request.

It may make namespaces, which no program may, so it reads only the host's requests. A copy gives up
that right before it reads anything else. app/sandbox/backends/templates.py is the other end.
"""

import _signal
import _socket
import ctypes
import fcntl
import marshal
import os
import select
import struct

import first_process
import trees
from seeds import Seeds

_CLONE = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
_NEW_MOUNT_IPC_USER_PID_NET, _NEW_CGROUP, _NEW_HOST_NAME = 0x78020000, 0x02000000, 0x04000000
_NO_SUID, _NO_DEVICES, _NO_EXEC = 2, 4, 8
_SET_DUMPABLE, _SET_NAME, _SET_SECCOMP, _DROP_BOUND, _NO_NEW_PRIVILEGES = 4, 15, 22, 24, 38
_INIT = ctypes.create_string_buffer(b"init")
_SET_INTERFACE, _LOOPBACK_UP = 0x8914, struct.pack("16sH22x", b"lo", 1)
_CAPABILITIES_V3 = struct.pack("Ii", 0x20080522, 0)
_POPULATE_READ, _POPULATE_WRITE, _MOST_COPIED, _IDLE_SECONDS = 22, 23, 24 * 2**20, 0.02
_libc = ctypes.PyDLL(None, use_errno=True)
_syscall, _mount, _prctl = _libc.syscall, _libc.mount, _libc.prctl
_unshare, _capset, _madvise = _libc.unshare, _libc.capset, _libc.madvise
_madvise.argtypes = [ctypes.c_long] * 3
_ready_ahead: list[tuple[int, int, int]] = []
_syscall.argtypes, _prctl.argtypes = [ctypes.c_long] * 6, [ctypes.c_long] * 5


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _write(path: str, text: bytes) -> None:
    file = os.open(path, os.O_WRONLY)
    os.write(file, text)
    os.close(file)


class _Template:
    def __init__(self, runtime: str) -> None:
        self._files, self._map = trees.entries("/tmp")[1:], b"%d %d 1" % ((os.getuid(),) * 2)
        self._rules = ctypes.create_string_buffer(rules := trees.content(f"{runtime}/seccomp.bpf"))
        described = struct.pack("HP", len(rules) // 8, ctypes.addressof(self._rules))
        self._filter = ctypes.create_string_buffer(described)
        self._capabilities = range(int(trees.content("/proc/sys/kernel/cap_last_cap")) + 1)
        self.seeds = Seeds()

    def confine(self, descriptors: tuple[int, ...], disk: int, shared_memory: int) -> None:
        """Makes this new process a box, as bubblewrap does for backends/native.py."""
        for number, stream in enumerate(descriptors[:3]):
            os.dup2(stream, number)
        for entrance in descriptors[3:]:
            os.write(entrance, b"0")
        os.closerange(3, 4096)
        os.setsid()  # A signal to its process group would otherwise reach the other copies.
        _check(_unshare(_NEW_CGROUP | _NEW_HOST_NAME))
        _write("/proc/self/setgroups", b"deny")
        _write("/proc/self/uid_map", self._map)
        _write("/proc/self/gid_map", self._map)
        for kind, place, flags, options in (
            (b"proc", b"/proc", _NO_DEVICES | _NO_EXEC, None),
            (b"devpts", b"/dev/pts", _NO_EXEC, b"newinstance,ptmxmode=0666,mode=620"),
            (b"tmpfs", b"/dev/shm", _NO_DEVICES, b"mode=755,size=%d" % shared_memory),
            (b"tmpfs", b"/tmp", _NO_DEVICES, b"mode=755,size=%d" % disk),
        ):
            _check(_mount(kind, place, kind, _NO_SUID | flags, options))
        trees.make(self._files)
        os.chdir("/tmp/work")
        fcntl.ioctl(network := _socket.socket(), _SET_INTERFACE, _LOOPBACK_UP)
        network.close()
        _write("/proc/sys/user/max_user_namespaces", b"0")
        for capability in self._capabilities:
            _check(_prctl(_DROP_BOUND, capability, 0, 0, 0))
        _check(_capset(_CAPABILITIES_V3, bytes(24)))
        _check(_prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0))
        _check(_prctl(_SET_SECCOMP, 2, ctypes.addressof(self._filter), 0, 0))


def _mappings() -> list[tuple[int, int, int]]:
    """Each one's start and size, and how to make it ready. None if there is much to copy."""
    found = []
    for line in trees.content("/proc/self/maps").splitlines():
        place, rights = line.split()[:2]
        start, end = (int(each, 16) for each in place.split(b"-"))
        if rights == b"rw-p" or (rights == b"r-xp" and b"/" in line):
            found.append(
                (start, end - start, _POPULATE_WRITE if b"w" in rights else _POPULATE_READ)
            )
    return found if sum(size for _, size, _ in found) < _MOST_COPIED else []


def copy_pages_if_idle() -> None:
    """A program would otherwise wait for each page that it first touches. Before Linux 5.14, it
    does."""
    if _ready_ahead and not select.select([0], [], [], _IDLE_SECONDS)[0]:
        for each in _ready_ahead:
            _madvise(*each)


def _leave_threads_behind() -> None:
    """In an ordinary fork, each library puts its threads in order. A clone would not tell them."""
    if os.fork():
        os.wait()
        os._exit(1)
    if len(os.listdir("/proc/self/task")) > 1:
        raise RuntimeError("a library has started a thread")


def _next_copy() -> tuple[bytes, tuple[int, ...]]:
    """Returns only in a copy, with its request."""
    requests = _socket.socket(fileno=os.dup(0))
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    os.write(1, b"R")
    while True:
        request, attached, *_ = requests.recvmsg(4096, 256)
        if not request:
            os._exit(0)
        descriptors = tuple(memoryview(attached[0][2]).cast("i"))
        if not _syscall(_CLONE, _NEW_MOUNT_IPC_USER_PID_NET | _signal.SIGCHLD, 0, 0, 0, 0):
            requests.close()
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
            return request, descriptors
        for each in descriptors:
            os.close(each)


def serve(inside: str) -> None:
    """Returns only in a confined process that is to run a program."""
    try:
        _leave_threads_behind()
        template = _Template(os.path.dirname(inside))
        _ready_ahead.extend(_mappings())
        request, descriptors = _next_copy()
        disk, shared_memory, collecting, main = marshal.loads(request)
        template.confine(descriptors, disk, shared_memory)
        _check(_prctl(_SET_DUMPABLE, 0, 0, 0, 0))
        # The secret is in this one place, which the program's copy clears.
        secret = bytearray(first_process.SECRET_LINE)
        if os.readv(0, [secret]) < len(secret):
            os._exit(1)
        if pid := os.fork():
            _prctl(_SET_NAME, ctypes.addressof(_INIT), 0, 0, 0)
            first_process.supervise(pid, secret[:-1], f"{inside}/collect.py", collecting, main)
        secret[:] = bytes(len(secret))
        _check(_prctl(_SET_DUMPABLE, 1, 0, 0, 0))
        template.seeds.renew()
    except BaseException as error:  # Python would report it, and go on to run main.py.
        os.write(2, f"{error!r}\n".encode())
        os._exit(1)
