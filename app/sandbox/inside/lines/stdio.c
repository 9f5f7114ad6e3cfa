// Preloaded into every program.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// Any process of the machine can see a lock on a file, so a test case could spell out its input in
// locks. Under this filter, taking one succeeds and does nothing. It is loaded before any code of
// the buyer's, and the box's own filter has already refused other architectures' calls.
__attribute__((constructor)) static void take_no_locks(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 7, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_SETLK, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_SETLKW, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_OFD_SETLK, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_OFD_SETLKW, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (!getenv("BOX_NO_LOCKS")) return;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        _exit(1);
    unsetenv("BOX_NO_LOCKS");
}

// See enable.sh.
__attribute__((constructor)) static void buffer_by_line(void) {
    const char *path = getenv("SANDBOX_STDOUT");
    struct stat own, programs;
    if (path && !fstat(1, &own) && S_ISFIFO(own.st_mode) && !stat(path, &programs)
        && own.st_dev == programs.st_dev && own.st_ino == programs.st_ino)
        setvbuf(stdout, NULL, _IOLBF, 0);
}

// Without this, AddressSanitizer refuses to start behind a preloaded library. Its search
// for leaks needs ptrace, which is filtered.
const char *__asan_default_options(void) { return "verify_asan_link_order=0:detect_leaks=0"; }
