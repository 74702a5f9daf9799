#include "recorder/stacks/thread_view.h"

#include "linux/thread_counters.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    DESCRIPTORS_KEPT = 900, /* of the usual 1024; a file opened beyond these is closed after use */
    ABSENT = -1,
};

static void close_file(struct thread_view *view, enum view_file file)
{
    if (view->fds[file] > 0)
        close(view->fds[file] - 1);
    view->fds[file] = 0;
}

static void open_file(struct thread_view *view, enum view_file file)
{
    static const char *const names[] = {"stat",    "wchan", "schedstat", "status",
                                        "syscall", "stack", "mem"};
    char path[64];
    if (!view->fds[file]) {
        snprintf(path, sizeof path, "/proc/%d/task/%d/%s", view->pid, view->tid, names[file]);
        view->fds[file] = open(path, O_RDONLY) + 1;
        if (!view->fds[file] && errno != EMFILE)
            view->fds[file] = ABSENT;
    }
}

void thread_view_prepare(struct thread_view *view, enum view_file file)
{
    open_file(view, file);
    if (view->fds[file] > DESCRIPTORS_KEPT)
        close_file(view, file);
}

static ssize_t read_file(struct thread_view *view, enum view_file file, void *bytes, size_t size,
                         uint64_t offset)
{
    open_file(view, file);
    if (view->fds[file] <= 0)
        return -1;
    ssize_t got = pread(view->fds[file] - 1, bytes, size, (off_t)offset);
    if (view->fds[file] > DESCRIPTORS_KEPT)
        close_file(view, file);
    return got;
}

static bool read_text(struct thread_view *view, enum view_file file, char *text, size_t size)
{
    ssize_t got = read_file(view, file, text, size - 1, 0);
    text[got > 0 ? got : 0] = '\0';
    return got > 0;
}

bool thread_view_stat(struct thread_view *view, struct proc_stat *stat)
{
    char text[1024];
    return read_text(view, VIEW_FILE_STAT, text, sizeof text) && proc_parse_stat(text, stat);
}

bool thread_view_is_waiting(struct thread_view *view)
{
    char text[8];
    return read_text(view, VIEW_FILE_WCHAN, text, sizeof text) && text[0] != '0';
}

uint64_t thread_view_runs(struct thread_view *view, const struct proc_stat *stat)
{
    char text[4096];
    uint64_t waits = 0;
    uint64_t preemptions = 0;
    uint64_t run_ns;
    /* Much the cheapest, unless it moves in whole ticks and so misses brief runs. */
    if (stat->threads == 1 && process_run_ns(view->pid, &run_ns) && run_ns % NS_PER_MS)
        return run_ns;
    if (read_text(view, VIEW_FILE_SCHEDSTAT, text, sizeof text) && strrchr(text, ' '))
        waits = strtoull(strrchr(text, ' '), NULL, 10);
    if (!waits && read_text(view, VIEW_FILE_STATUS, text, sizeof text)) {
        proc_find_number(text, "voluntary_ctxt_switches:", &waits);
        proc_find_number(text, "nonvoluntary_ctxt_switches:", &preemptions);
    }
    return waits + preemptions;
}

/* "NUMBER SIX-ARGUMENTS SP PC"; "-1 SP PC" outside a call; or "running". */
bool thread_view_call(struct thread_view *view, struct system_call *call, struct proc_stat *stat)
{
    enum {
        SHOWN_ARGUMENTS = 6
    };
    char text[256];
    char *at;
    if (!read_text(view, VIEW_FILE_SYSCALL, text, sizeof text) || text[0] == 'r')
        return false;
    call->is_compat = sizeof(long) == 8 && stat->stack_start && stat->stack_start <= UINT32_MAX;
    call->number = strtol(text, &at, 10);
    for (size_t i = 0; call->number >= 0 && i < SHOWN_ARGUMENTS; i++) {
        unsigned long argument = (unsigned long)strtoull(at, &at, 16);
        if (i < CALL_ARGUMENTS)
            call->arguments[i] = argument;
    }
    stat->stack_pointer = strtoull(at, &at, 16);
    stat->program_counter = strtoull(at, &at, 16);
    return call->number >= 0;
}

/* Each line of `stack` is "[<c0012345>] name+0x10/0x40"; an end mark has no "+". */
size_t thread_view_kernel_frames(struct thread_view *view, char *lines, size_t size)
{
    size_t used = 0;
    if (read_text(view, VIEW_FILE_STACK, lines, size)) {
        for (char *name = lines; (name = strstr(name, ">] "));) {
            name += strlen(">] ");
            size_t length = strcspn(name, "+\n");
            if (name[length] != '+')
                continue;
            memmove(lines + used, name, length);
            used += length;
            lines[used++] = '\n';
        }
    }
    if (!used && read_text(view, VIEW_FILE_WCHAN, lines, size) && strcmp(lines, "0") != 0) {
        used = strlen(lines);
        lines[used++] = '\n';
    }
    return used;
}

size_t thread_view_memory(struct thread_view *view, uint64_t address, uint8_t *bytes, size_t size)
{
    ssize_t got;
#ifdef SYS_process_vm_readv
    static bool lacks_call;
    struct iovec here = {bytes, size};
    struct iovec there = {(void *)(uintptr_t)address, size}; /* NOLINT(*-int-to-ptr) */
    got = lacks_call ? -1 : syscall(SYS_process_vm_readv, view->tid, &here, 1L, &there, 1L, 0L);
    if (got > 0)
        return (size_t)got;
    lacks_call = lacks_call || errno == ENOSYS;
#endif
    got = read_file(view, VIEW_FILE_MEM, bytes, size, address);
    if (got == 0) { /* the descriptor is from before an exec */
        close_file(view, VIEW_FILE_MEM);
        got = read_file(view, VIEW_FILE_MEM, bytes, size, address);
    }
    return got > 0 ? (size_t)got : 0;
}

void thread_view_close(struct thread_view *view)
{
    for (int file = 0; file < VIEW_FILES; file++)
        close_file(view, (enum view_file)file);
}
