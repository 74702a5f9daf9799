/* System calls: each one as it returns, and their totals. */
#ifndef STINT_ANALYSIS_SYSCALLS_H
#define STINT_ANALYSIS_SYSCALLS_H

#include "analysis/histogram.h"
#include "analysis/pass.h"

struct syscall_total {
    const char *name;
    uint64_t calls, errors;
    struct histogram durations; /* of those whose entry was seen */
};

struct syscall {
    const struct thread *thread;
    const struct syscall_total *total;
    uint64_t begin_ns, end_ns;
    int64_t result;
    bool timed; /* its entry was seen; if not, it begins where it ends */
};

struct syscalls {
    GPtrArray *totals; /* struct syscall_total */
    /* May be set, to be given each selected call. */
    void (*take)(void *context, const struct syscall *call);
    void *context;

    struct idmap by_number;
    GArray *entries; /* by thread index */
};

struct syscalls *syscalls_new(struct pass *pass);
void syscalls_free(struct syscalls *syscalls);

/* Whether a result is a negated errno value. */
static inline bool syscall_failed(int64_t result)
{
    return result < 0 && result > -4096;
}

#endif
