/* What the kernel counts for threads and processes: CPU clocks, and a thread's files in /proc.
 *
 * At 250 MIPS a clock costs 2 us, `wchan` 10, /proc/loadavg 15, `sched` and `stat` 70, and `status`
 * 200. Opening a file costs as much as reading `stat`, so descriptors are kept. */
#ifndef STINT_LINUX_THREAD_COUNTERS_H
#define STINT_LINUX_THREAD_COUNTERS_H

#include "base/clock.h"

/* What the kernel has counted for a thread since it began. */
struct thread_counters {
    uint64_t run_ns;
    uint64_t left_ns; /* on the scheduler's clock; 0 if unknown */
    uint32_t sleeps, preemptions;
    uint32_t cpus; /* that it has been on, one after another; 0 if unknown */
    int prio;      /* in force; PRIO_UNKNOWN if not read */
};

enum thread_file {
    FILE_WCHAN,
    FILE_STAT,
    FILE_SYSCALL,
    FILE_SCHED,
    FILE_SCHEDSTAT,
    FILE_STATUS,
    THREAD_FILE_COUNT,
};

struct thread_files {
    int32_t pid, tid;
    int fds[THREAD_FILE_COUNT];
};

/* From /proc/loadavg. */
struct load {
    unsigned runnable;
    int32_t last_tid; /* the newest that was given out */
};

/* Any process's clock can be read by anyone, but not that of another process's thread. */
static inline bool process_run_ns(int32_t pid, uint64_t *run_ns)
{
    return clock_read((clockid_t)(~(uint32_t)pid << 3 | 2), run_ns);
}

static inline uint64_t own_run_ns(void)
{
    uint64_t run_ns = 0;
    clock_read(CLOCK_THREAD_CPUTIME_ID, &run_ns);
    return run_ns;
}

static inline bool thread_exists(int32_t tid)
{
    return syscall(SYS_sched_getscheduler, tid) >= 0;
}

/* The calling thread's own counts of switches. */
void own_switches(struct thread_counters *counters);

void thread_files_init(struct thread_files *files, int32_t pid, int32_t tid);
void thread_files_close(struct thread_files *files);
/* Returns the text, which lasts until the next call; or NULL if it is gone or forbidden. */
const char *thread_files_read(struct thread_files *files, enum thread_file file);

/* Reads `sched`, `schedstat` or `status`, and sets the counters that it has. */
bool thread_files_count(struct thread_files *files, enum thread_file file,
                        struct thread_counters *counters);

enum sched_key {
    KEY_LEFT,
    KEY_RUN,
    KEY_SLEEPS,
    KEY_PREEMPTIONS,
    KEY_PRIO,
    KEY_MIGRATIONS, /* the only one that a kernel may lack */
    SCHED_KEYS,
};

/* The lines of `sched` have fixed widths, so where they were last time is the first place to look.
 * These count back from the end of the text. Zeroed, it knows none. */
struct sched_lines {
    size_t begin[SCHED_KEYS], end[SCHED_KEYS];
};

/* Each takes `size` bytes and a NUL, and changes nothing if a line is missing. */
bool sched_parse(const char *text, size_t size, struct sched_lines *lines,
                 struct thread_counters *counters);
bool status_parse(const char *text, size_t size, struct thread_counters *counters);

bool load_read(int fd, struct load *load);

#endif
