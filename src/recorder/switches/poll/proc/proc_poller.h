/* Polling /proc and CPU clocks, for a kernel whose memory cannot be read.
 *
 * Each poll asks two questions, as cheaply as it can: who ran (accounting.c), and who wants to
 * (census.c). What it learns of a thread (threads.c) is gathered and then reported together. */
#ifndef STINT_RECORDER_SWITCHES_POLL_PROC_PROC_POLLER_H
#define STINT_RECORDER_SWITCHES_POLL_PROC_PROC_POLLER_H

#include "recorder/switches/poll/poller.h"

/* Threads and processes that have not run for this long are read only in turn. */
#define ACTIVE_NS (3 * NS_PER_S)
#define CHANNELS_KNOWN 64

struct list {
    void **items;
    unsigned count, capacity;
};

/* What this poll has learnt of a thread. */
struct thread_news {
    bool exists, was_ready;
    bool ran_throughout; /* it had the CPU for the whole interval */
    unsigned flags;      /* enum poll_thread_flag */
    uint32_t sleeps, preemptions;
    uint64_t run_ns, left_ns, since_ns;
    uint64_t moved_ns; /* it has changed its place of sleep since then */
};

struct polled_thread {
    struct watched_thread watched;
    struct polled_process *process;
    bool trusts_wchan; /* it says "0" of a runnable thread, but also to those without the right */
    bool boosted, is_kernel;
    bool is_located;   /* `cpu` was read after the last move that the kernel counted */
    bool ran_long;     /* a poll has interrupted it since it last slept */
    bool has_no_times; /* the kernel forgets when it left, as 2.6 does for real-time threads */
    int prio, cpu;
    unsigned state_poll, counted_poll; /* the polls in which they were last read */
    uint64_t active_ns, described_ns, checked_ns;
    uint64_t began_ns; /* about when it first ran; 0 if that was before the recording */
    bool is_yet_to_run;
    uint64_t usual_sleep_ns;
    uint32_t description; /* a hash of what the recorder was last told */

    struct thread_counters counters; /* as last read, plus what is known to have happened since */
    uint64_t counted_ns;             /* 0 if they were never read */
    bool may_have_run;               /* since then */
    struct thread_news news;
};

struct polled_process {
    int32_t pid;
    struct list threads;   /* the last to run first */
    unsigned changed_poll; /* the last that found a thread of it new or gone */
    bool active;
    uint64_t run_ns, read_ns, active_ns;
    uint64_t growth_ns; /* found by this poll */
    int64_t owed_ns;    /* growth that its threads have not yet been found to explain */
    uint64_t since_ns;  /* when either began, at the earliest */
};

/* The distance from one CPU's scheduler clock to CLOCK_MONOTONIC. */
struct scheduler_clock {
    uint64_t offset_ns, drift_ns;
    bool known;
};

struct census {
    int fd;
    struct load load;
    unsigned load_poll;
    uint64_t taken_ns;
    int32_t greeted_tid; /* the ids up to this one have been looked at */
    uint64_t greeted_ns; /* when no later one had been given out */
    unsigned surplus;    /* runnable threads that the last census did not find */
    unsigned strangers;  /* and those that a search of every thread did not */
    uint64_t strangers_ns;
    unsigned searched;
    /* Ids that were given out and not found. A fork that is preempted shows its thread later. */
    struct {
        int32_t tid;
        uint64_t until_ns;
    } awaited[4];
};

struct proc_poller {
    struct poller *poller;
    struct thread_files own;
    int cpus; /* one more than the highest that was online at the start */

    struct idmap threads_by_tid, processes_by_pid;
    struct list threads, processes;
    struct list active; /* processes, the last to run first */
    struct list ready;  /* threads */
    struct list grown, with_news;
    unsigned sweep_cursor, audit_cursor;
    uint64_t audited_ns, quiet_audited_ns, peeked_ns;
    uint64_t no_times_ns; /* when a thread with has_no_times last ran */
    int64_t counting_ns;  /* that may be spent on reading counts */
    struct census census;
    struct {
        uint32_t channel;
        uint8_t state;
    } channels[CHANNELS_KNOWN];

    /* The poll in progress, and the interval that it ends. */
    int cpu;
    unsigned flags; /* enum poll_flag */
    uint64_t late_ns;
    uint64_t others_ns;   /* the part of the interval that the poller did not use */
    uint64_t deadline_ns; /* searches stop here, and go on in the next poll */

    uint64_t lead_ns; /* from getting the CPU to reading the clock, and from there to leaving */
    uint64_t own_run_ns, chores_ns;
    struct scheduler_clock *clocks; /* for each CPU */
    int visited_cpu;
    unsigned chores;
};

static inline bool proc_times_threads(const struct proc_poller *proc)
{
    return abilities_time_threads(&proc->poller->abilities);
}

static inline bool proc_has_time(const struct proc_poller *proc)
{
    return clock_now_ns() < proc->deadline_ns;
}

static inline bool proc_is_smp(const struct proc_poller *proc)
{
    return proc->cpus > 1;
}

static inline bool thread_is_active(const struct proc_poller *proc,
                                    const struct polled_thread *thread)
{
    return thread->active_ns && thread->active_ns + ACTIVE_NS > proc->poller->now_ns;
}

/* Searches try first the threads that have slept for about as long as they usually do. */
static inline bool thread_is_due(const struct proc_poller *proc, const struct polled_thread *thread)
{
    return thread->active_ns + thread->usual_sleep_ns - thread->usual_sleep_ns / 4 <=
               proc->poller->now_ns + proc->poller->pace.period_ns &&
           thread_is_active(proc, thread);
}

/* Real-time threads run in order of priority; the rest take turns. */
static inline int thread_rank(const struct polled_thread *thread)
{
    return thread->prio < PRIO_FIRST_NICE ? thread->prio : PRIO_FIRST_NICE;
}

/* Kernel threads mostly run for microseconds, however long they wait to. */
static inline bool thread_is_brief(const struct polled_thread *thread)
{
    return thread->is_kernel && !thread->ran_long;
}

/* roster.c: which threads exist. */
void list_add(struct list *list, void *item);
void list_remove(struct list *list, const void *item);
/* Takes in the threads that the recorder has listed, and any that began since it did. */
void roster_begin(struct proc_poller *proc);
/* Takes in the threads whose ids have been given out, as far as there is time. */
void roster_add_newborn(struct proc_poller *proc);
/* Looks again for the threads whose ids came before they did. */
void roster_add_awaited(struct proc_poller *proc);
void roster_activate(struct proc_poller *proc, struct polled_process *process);
void roster_activate_thread(struct proc_poller *proc, struct polled_thread *thread);
/* Retires the processes that have been quiet for long. */
void roster_cool(struct proc_poller *proc);
void roster_remove(struct proc_poller *proc, struct polled_thread *thread);

/* threads.c: reading one thread. Whatever is learnt goes into its news. */
struct thread_news *thread_news(struct proc_poller *proc, struct polled_thread *thread);
void thread_set_state(struct proc_poller *proc, struct polled_thread *thread, uint8_t state);

/* Reads its state, unless this poll already has. */
void thread_check_state(struct proc_poller *proc, struct polled_thread *thread);
/* Reads `stat`, for its state, name, priority and CPU. */
void thread_describe(struct proc_poller *proc, struct polled_thread *thread);
/* Takes in a `stat` that has been read, and which held from `time_ns` on. */
void thread_take_stat(struct proc_poller *proc, struct polled_thread *thread,
                      const struct proc_stat *stat, uint64_t time_ns);
/* Reads its counters, and returns by how much its run time has grown since `since_ns`. */
uint64_t thread_time(struct proc_poller *proc, struct polled_thread *thread, uint64_t since_ns);
/* Reads how it ran, given that it ran for what its news says. */
void thread_detail(struct proc_poller *proc, struct polled_thread *thread);
/* Reads its counts of switches, and returns whether they show a run that no poll saw. */
bool thread_count(struct proc_poller *proc, struct polled_thread *thread);

/* report.c: reports what was learnt, and forgets the threads that have ended. */
void report_news(struct proc_poller *proc);

/* accounting.c: who ran. */
void accounting_read_clocks(struct proc_poller *proc);
/* After the census: finds which threads had the time that is still only a process's, or nobody's.
 */
void accounting_tell_apart(struct proc_poller *proc);

/* counting.c: the part of that for threads that the kernel does not time. */
void counting_tell_apart(struct proc_poller *proc);

/* census.c: who is new, and who wants to run. */
void census_begin(struct proc_poller *proc);
void census_find_newborn(struct proc_poller *proc);
void census_take(struct proc_poller *proc);

/* scheduler_clock.c: measures `clocks`, by visiting each CPU. */
void scheduler_clocks_begin(struct proc_poller *proc);
/* Does that again for the CPU whose turn it is in this round, if any. */
void scheduler_clock_keep(struct proc_poller *proc, unsigned round);

#endif
