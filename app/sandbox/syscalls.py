"""The system calls that a program may make. Every other one fails with ENOSYS."""

import errno
import json
import tempfile
from typing import Any

_ALLOWED = """
accept accept4 access alarm arch_prctl bind brk capget chdir chmod chown clock_getres clock_gettime
clock_nanosleep close close_range connect copy_file_range creat dup dup2 dup3 epoll_create
epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat exit
exit_group faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl
fdatasync fgetxattr flistxattr flock fork fremovexattr fsetxattr fstat fstatfs fsync ftruncate futex
futimesat get_mempolicy get_robust_list getcpu getcwd getdents getdents64 getegid geteuid getgid
getgroups getitimer getpeername getpgid getpgrp getpid getppid getpriority getrandom getresgid
getresuid getrlimit getrusage getsid getsockname getsockopt gettid gettimeofday getuid getxattr
inotify_add_watch inotify_init inotify_init1 inotify_rm_watch ioctl kill lchown lgetxattr link
linkat listen listxattr llistxattr lremovexattr lseek lsetxattr lstat madvise membarrier
memfd_create mincore mkdir mkdirat mknod mknodat mlock mmap mprotect mremap msync munlock munmap
nanosleep newfstatat open openat openat2 pause pidfd_open pidfd_send_signal pipe pipe2 poll ppoll
prctl pread64 preadv preadv2 prlimit64 pselect6 pwrite64 pwritev pwritev2 read readahead readlink
readlinkat readv recvfrom recvmmsg recvmsg removexattr rename renameat renameat2 restart_syscall
rmdir rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend
rt_sigtimedwait rt_tgsigqueueinfo sched_get_priority_max sched_get_priority_min sched_getaffinity
sched_getattr sched_getparam sched_getscheduler sched_setaffinity sched_yield select sendfile
sendmmsg sendmsg sendto set_robust_list set_tid_address setgid setitimer setpgid setpriority
setregid setresgid setresuid setreuid setrlimit setsid setsockopt setuid setxattr shutdown
sigaltstack signalfd signalfd4 socketpair splice stat statfs statx symlink symlinkat sysinfo tee
tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create
timerfd_gettime timerfd_settime times tkill truncate umask uname unlink unlinkat utime utimensat
utimes vfork wait4 waitid write writev
"""
ALLOWED = _ALLOWED.split()

_EVERY_BIT = 0xFFFFFFFF
_NEW_NAMESPACES = 0x7E020000

# Calls allowed for some arguments only: (name, [(argument, mask, value), ...]).
# clone3 hides its flags from the filter, so it is absent, and libc falls back to clone.
ALLOWED_WHEN = [
    ("clone", [(0, _NEW_NAMESPACES, 0)]),
    ("socket", [(0, _EVERY_BIT, 1)]),  # AF_UNIX
    ("socket", [(0, _EVERY_BIT, 2)]),  # AF_INET
    ("socket", [(0, _EVERY_BIT, 10)]),  # AF_INET6
    ("socket", [(0, _EVERY_BIT, 16), (2, _EVERY_BIT, 0)]),  # NETLINK_ROUTE, for getifaddrs
]

# runc installs the filter before it gives up its own privileges.
_FOR_RUNC = ["capset", "setgroups"]


def compile_filter() -> bytes:
    """The list as a BPF program for this machine's architecture."""
    import pyseccomp as seccomp  # noqa: PLC0415 - loads a library that only Linux has

    program = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))
    for name in ALLOWED:
        program.add_rule(seccomp.ALLOW, name)
    for name, conditions in ALLOWED_WHEN:
        arguments = [seccomp.Arg(at, seccomp.MASKED_EQ, mask, to) for at, mask, to in conditions]
        program.add_rule(seccomp.ALLOW, name, *arguments)
    with tempfile.TemporaryFile() as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


def docker_profile() -> str:
    rules: list[dict[str, Any]] = [{"names": ALLOWED + _FOR_RUNC, "action": "SCMP_ACT_ALLOW"}]
    for name, conditions in ALLOWED_WHEN:
        arguments = [
            {"index": at, "value": mask, "valueTwo": to, "op": "SCMP_CMP_MASKED_EQ"}
            for at, mask, to in conditions
        ]
        rules.append({"names": [name], "action": "SCMP_ACT_ALLOW", "args": arguments})
    linux_enosys = 38
    # Engines before 23 ignore the default, and libc takes their EPERM for a failure to clone.
    rules.append({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": linux_enosys})
    return json.dumps(
        {"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": linux_enosys, "syscalls": rules}
    )
