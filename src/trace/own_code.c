#include "trace/own_code.h"

#include "trace/sites.h"

#include <fnmatch.h>
#include <string.h>

#define CALLERS_SHOWN 2

/* In a static program only their names show that these are not its own: the calls of the C library
 * in which a thread waits or begins, the run times of Go and Rust, and the kernels of firmware. */
bool function_is_linked_in(const char *function)
{
    /* clang-format off */
    static const char *const patterns[] = {
        "__*", "_IO_*", "_start", "clone", "clone3", "start", "start_thread", "libc_start_main*",
        "syscall", "sccp", "futex*", "lll_*", "pthread_*", "do_futex_wait*", "sem_wait", "sem_timedwait",
        "sleep", "usleep", "nanosleep", "clock_nanosleep", "clock_gettime", "gettimeofday", "poll",
        "ppoll", "select", "pselect", "epoll_*wait", "read", "readv", "write", "writev", "recv",
        "recvfrom", "recvmsg", "send", "sendto", "sendmsg", "accept", "accept4", "flock", "ioctl",
        "fsync", "wait", "wait4", "waitpid", "system", "pause", "sigwait", "sigtimedwait",
        "sigsuspend", "runtime.*", "syscall.*", "sync.*", "core::*", "alloc::*",
        "xQueue[A-Z]*", "xTaskDelay*", "vTaskDelay*", "Cyg_*::*", "cyg_*", "_tx_*", "_txe_*", NULL};
    /* clang-format on */
    for (const char *const *pattern = patterns; *pattern; pattern++)
        if (**pattern == *function && fnmatch(*pattern, function, 0) == 0)
            return true;
    return false;
}

enum code_owner frame_owner(const struct catalog *catalog, const struct frame *frame)
{
    const char *path = catalog_string(catalog, frame->module);
    if (frame->flags & (FRAME_KERNEL | FRAME_CUT) || frame_is_of_system(catalog, frame) ||
        function_is_linked_in(catalog_string(catalog, frame_source_name(frame))))
        return CODE_OF_SYSTEM;
    bool is_installed = g_str_has_prefix(path, "/lib") || g_str_has_prefix(path, "/usr/lib");
    return is_installed && strstr(basename(path), ".so") ? CODE_OF_LIBRARY : CODE_OF_PROGRAM;
}

static uint32_t caller_of(const struct catalog *catalog, uint32_t stack)
{
    return catalog_stack(catalog, stack)->caller;
}

static bool is_named(const struct catalog *catalog, uint32_t stack, enum code_owner owner)
{
    const struct frame *frame = catalog_leaf(catalog, stack);
    return !(frame->flags & FRAME_UNNAMED) && frame_owner(catalog, frame) == owner;
}

/* The innermost frame of a stack that has a name and this owner, or 0. */
static uint32_t first_named(const struct catalog *catalog, uint32_t stack, enum code_owner owner)
{
    while (stack && !is_named(catalog, stack, owner))
        stack = caller_of(catalog, stack);
    return stack;
}

uint32_t own_part_of_stack(const struct catalog *catalog, uint32_t stack)
{
    uint32_t best = 0;
    int best_rank = -1;
    for (; stack; stack = caller_of(catalog, stack)) {
        const struct frame *frame = catalog_leaf(catalog, stack);
        if (frame->flags & (FRAME_KERNEL | FRAME_CUT))
            continue;
        enum code_owner owner = frame_owner(catalog, frame);
        /* A stripped program often exports main alone, and an address further in says more. */
        bool is_vague = frame->flags & FRAME_UNNAMED ||
                        strcmp(catalog_string(catalog, frame->function), "main") == 0;
        int rank = owner == CODE_OF_SYSTEM ? 0 : 2 * (int)owner + !is_vague;
        best = rank > best_rank ? stack : best;
        best_rank = MAX(best_rank, rank);
    }
    return best;
}

uint32_t caller_outside_library(const struct catalog *catalog, uint32_t stack)
{
    uint32_t library = catalog_leaf(catalog, stack)->module;
    if (!strstr(basename(catalog_string(catalog, library)), ".so"))
        return stack;
    for (uint32_t at = stack; at; at = caller_of(catalog, at)) {
        const struct frame *frame = catalog_leaf(catalog, at);
        if (frame->module != library && frame_owner(catalog, frame) != CODE_OF_SYSTEM)
            return at;
    }
    return stack;
}

static void add_frame(GString *text, const struct catalog *catalog, const char *before,
                      uint32_t stack)
{
    g_autofree char *frame = frame_text(catalog, catalog_leaf(catalog, stack));
    g_string_append_printf(text, "%s%s", before, frame);
}

char *own_frames_text(const struct catalog *catalog, uint32_t stack)
{
    uint32_t at = own_part_of_stack(catalog, stack);
    if (!at)
        return NULL;
    GString *text = g_string_new(NULL);
    add_frame(text, catalog, "", at);
    uint32_t caller = first_named(catalog, caller_of(catalog, at), CODE_OF_PROGRAM);
    /* If all the program did was to start a library's loop, the library's function is the news. */
    uint32_t callee = caller ? 0 : first_named(catalog, stack, CODE_OF_LIBRARY);
    if (callee > at)
        add_frame(text, catalog, ", inside ", callee);
    for (int shown = 0; caller && shown < CALLERS_SHOWN; shown++) {
        uint32_t next = first_named(catalog, caller_of(catalog, caller), CODE_OF_PROGRAM);
        /* The outermost is main or the thread's entry, which the thread's name has told. */
        if (!next && !(catalog_leaf(catalog, at)->flags & FRAME_INLINED))
            break;
        add_frame(text, catalog, " < ", at = caller);
        caller = next;
    }
    return g_string_free(text, false);
}
