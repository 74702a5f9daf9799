/* The little that the library needs of the kernel.
 *
 * It makes the calls itself, because libc's wrappers differ in their types, can be cancellation
 * points, and can be the program's own. Each call is listed here, so that it is never made where
 * the program's seccomp filter would punish it (sandbox.c). */
#ifndef STINT_PRELOAD_SYSTEM_H
#define STINT_PRELOAD_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

enum system_call {
    CALL_GETTID,
    CALL_GETPID,
    CALL_GETPPID,
    CALL_GETPGID,
    CALL_TKILL,
    CALL_GET_NAME,
    CALL_MAP_PRIVATE,
    CALL_MAP_SHARED,
    CALL_MREMAP,
    CALL_MUNMAP,
    CALL_MUNLOCK,
    CALL_MADVISE,
    CALL_MPROTECT,
    CALL_OPEN_TO_READ,
    CALL_OPEN_TO_WRITE,
    CALL_READ,
    CALL_CLOSE,
    CALL_DUPLICATE,
    CALL_ACCESS,
    CALL_READLINK,
    CALL_GETCWD,
    CALL_NANOSLEEP,
    CALL_CLOCK,
    CALL_SIGACTION,
    CALL_FUTEX_WAIT,
    CALL_MAP_NEAR,
    CALL_SEEK,
    CALL_FLUSH_CODE, /* only on ARM, MIPS and RISC-V */
    CALL_PIPE,
    CALL_WRITE,
    CALL_MINCORE,
    CALL_COUNT,
    /* No system call, but a program can forbid it in the same way: reading the CPU's counter. */
    CALL_COUNTER = CALL_COUNT,
};

#define SYSTEM_ARGUMENTS 6
/* In a call's form, the place of an argument that differs from one call to the next. */
#define SYSTEM_VARIES (-32768)

struct system_form {
    uint32_t number;
    int16_t arguments[SYSTEM_ARGUMENTS];
};

extern const struct system_form system_forms[CALL_COUNT];

/* A bit for each enum system_call that the program has forbidden itself. */
extern uint32_t system_forbidden;

static inline bool system_allows(enum system_call call)
{
    return !(*(volatile uint32_t *)&system_forbidden >> call & 1);
}

/* Makes a call, with `a`, `b` and `c` for the arguments that vary. It leaves errno alone, and
 * returns a failure as its negative: -EPERM for a call that is forbidden. */
long system_call(enum system_call call, long a, long b, long c);

/* Each returns NULL if it fails. */
void *system_map_private(size_t size); /* zeroed */
/* The same at `hint`; or, if something is there, anywhere. */
void *system_map_near(uintptr_t hint, size_t size);
void *system_map_shared(int fd, size_t offset, size_t size);
/* Maps another part of the file whose first `known_size` bytes are at `known`. That needs no
 * descriptor, and the result does not count as locked memory. */
void *system_map_again(void *known, size_t known_size, size_t offset, size_t size);
void system_unmap(void *address, size_t size);

/* Each returns a failure as its negative. */
long system_open_to_read(const char *path);
long system_read_start(const char *path, void *bytes, size_t size);
/* The same by the very calls with which the loader read this library, which no filter forbids. */
long system_read_as_loader(const char *path, void *bytes, size_t size);
/* `path` is absolute; or empty, and then `fd` is of the link itself. It writes no NUL. */
long system_read_link(int fd, const char *path, char *text, size_t size);
/* Whether the word at `address` can be read. False also if there is no way to tell. */
bool system_can_read(uintptr_t address);
/* For a pointer that the program gave: whether it is certain that the kernel would refuse it. */
bool system_is_unreadable(const void *pointer);
/* 0 if there is no way to tell. */
int32_t system_tid(void);
size_t system_page_size(void);
/* The C library's, for the interposed functions that report through it. */
int *system_errno(void);

void system_find_clock(void);
/* One step of a wait for the recorder: it sleeps a little, or returns false if the wait has lasted
 * too long. `*until_ns` starts as 0. */
bool system_wait_a_little(uint64_t *until_ns);

#pragma GCC visibility pop

#endif
