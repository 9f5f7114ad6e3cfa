// See enable.sh.
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

__attribute__((constructor)) static void buffer_by_line(void) {
    const char *path = getenv("SANDBOX_STDOUT");
    struct stat own, programs;
    if (path && !fstat(1, &own) && S_ISFIFO(own.st_mode) && !stat(path, &programs)
        && own.st_dev == programs.st_dev && own.st_ino == programs.st_ino)
        setvbuf(stdout, NULL, _IOLBF, 0);
}

// Without this, AddressSanitizer refuses to start behind a preloaded library.
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
