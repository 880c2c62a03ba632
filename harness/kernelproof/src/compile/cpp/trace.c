// Preloaded into nvcc and every tool that it starts, to log each path and environment variable that they ask for.
// A record is a kind, the four numbers of a file's stamp, the time, and a name that ends in NUL.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static char* variable(const char* name) {
    size_t length = strlen(name);
    for (char** entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

static long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000L + time.tv_nsec; }

enum request { VARIABLE, PATH, LISTING };

// A lost record could make a stale build look current, so a tool that cannot log fails.
static void note(const char* name, enum request request) {
    const char* log = variable("KERNELPROOF_TRACE");
    if (!log || !name || strlen(name) > 4096) return;
    int saved_errno = errno;
    struct stat status = {0};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    // gold searches for libraries by listing folders. Such a folder is logged as a file, so that the build is not kept.
    const char* kind = request == VARIABLE ? "variable"
        : syscall(SYS_newfstatat, AT_FDCWD, name, &status, 0) ? "absent"
        : S_ISDIR(status.st_mode) && request == PATH ? "folder" : "file";
    char record[4300];
    long length = 1 + sprintf(record, "%s %ld %ld %ld %ld %ld %s", kind, (long)status.st_ino, (long)status.st_size,
                              nanoseconds(status.st_mtim), nanoseconds(status.st_ctim), nanoseconds(now), name);
    int file = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_APPEND);
    if (write(file, record, length) != length) perror(log), _exit(1);
    close(file);
    errno = saved_errno;
}

// Replaces a libc function, under its plain name and its name for large files. The arguments a to d are integers or
// pointers. A path that is relative to another folder than the current one cannot be followed.
#define REPLACE(name, folder, path, is_read, call) \
    long replaced_##name(long a, long b, long c, long d) __asm__(#name); \
    long replaced_##name(long a, long b, long c, long d) { \
        if ((is_read) && ((int)(folder) == AT_FDCWD || *(char*)(path) == '/')) note((char*)(path), PATH); \
        return (long)(call); \
    } \
    long replaced_##name##64(long, long, long, long) __asm__(#name "64") __attribute__((alias(#name)));

REPLACE(open, AT_FDCWD, a, (b & O_ACCMODE) == O_RDONLY, syscall(SYS_openat, AT_FDCWD, a, b, c))
REPLACE(openat, a, b, (c & O_ACCMODE) == O_RDONLY, syscall(SYS_openat, a, b, c, d))
REPLACE(fopen, AT_FDCWD, a, *(char*)b == 'r', ((FILE* (*)(long, long))dlsym(RTLD_NEXT, "fopen"))(a, b))
REPLACE(access, AT_FDCWD, a, 1, syscall(SYS_faccessat, AT_FDCWD, a, b))
REPLACE(stat, AT_FDCWD, a, 1, syscall(SYS_newfstatat, AT_FDCWD, a, b, 0))
REPLACE(__xstat, AT_FDCWD, b, 1, syscall(SYS_newfstatat, AT_FDCWD, b, c, 0))

// Programs that were built with _FORTIFY_SOURCE call these for `open`.
int __open_2(const char* path, int flags) { return replaced_open((long)path, flags, 0, 0); }
int __open64_2(const char* path, int flags) { return replaced_open((long)path, flags, 0, 0); }

char* getenv(const char* name) { return note(name, VARIABLE), variable(name); }
void* opendir(const char* path) { return note(path, LISTING), ((void* (*)(const char*))dlsym(RTLD_NEXT, "opendir"))(path); }

static int note_library(struct dl_phdr_info* info, size_t size, void* data) { return note(info->dlpi_name, PATH), 0; }

// The tool itself and its libraries are inputs too.
__attribute__((constructor)) static void note_program(void) {
    note((char*)getauxval(AT_EXECFN), PATH);
    dl_iterate_phdr(note_library, NULL);
}
