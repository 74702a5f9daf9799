/* The poller behind the `poll` and `mem` sources; docs/polling.md explains the method.
 *
 * Each poll asks two questions, as cheaply as it can: who ran (accounting.c), and who wants to
 * (census.c). What it learns of a thread (threads.c) is gathered and then emitted together. It
 * draws no conclusions about order or time; the host's solver does that.
 *
 * Only poller_open() and its neighbours are for use outside this folder. */
#ifndef STINT_RECORDER_SWITCHES_POLL_POLLER_H
#define STINT_RECORDER_SWITCHES_POLL_POLLER_H

#include "linux/thread_counters.h"
#include "recorder/recorder.h"
#include "recorder/switches/interrupts.h"
#include "recorder/switches/poll/abilities.h"
#include "recorder/switches/poll/pace.h"

/* Threads and processes that have not run for this long are read only in turn. */
#define ACTIVE_NS (3 * NS_PER_S)
#define CHANNELS_KNOWN 64

struct kernel_memory;

struct list {
    void **items;
    unsigned count, capacity;
};

enum wchan_worth {
    WCHAN_UNTESTED,
    WCHAN_WORKS,
    WCHAN_USELESS, /* it says "0", as for a runnable thread, to those without the right */
};

/* What this poll has learnt of a thread. */
struct sighting {
    bool made, was_ready, throughout;
    unsigned flags; /* enum poll_thread_flag */
    uint32_t sleeps, preemptions;
    uint64_t run_ns, left_ns, since_ns;
    uint64_t moved_ns; /* it has changed its place of sleep since then */
};

struct polled_thread {
    struct thread_files files;
    struct polled_process *process;
    uint8_t state; /* enum thread_state; STATE_READY stands for running too */
    uint8_t wchan; /* enum wchan_worth */
    bool traced, boosted, is_kernel;
    bool is_located; /* `cpu` was read after the last move that the kernel counted */
    bool ran_long;   /* a poll has interrupted it since it last slept */
    bool unanchored; /* the kernel forgets when it left, as 2.6 does for real-time threads */
    int prio, cpu;
    unsigned state_poll, counted_poll; /* the polls in which they were last read */
    uint64_t active_ns, born_ns, described_ns, checked_ns;
    uint64_t usual_sleep_ns;
    unsigned descriptions_due;         /* a new thread often names itself */
    uint32_t channel, emitted_channel; /* hashes of where it sleeps */

    struct thread_counters counters;  /* as last read, plus what is known to have happened since */
    uint64_t counted_ns;              /* 0 if they were never read */
    bool may_have_run;                /* since then */
    uintptr_t address;                /* in the kernel's memory, or 0 */
    struct thread_counters in_memory; /* as poll `memory_poll` found them there */
    unsigned memory_poll;
    struct sighting sighting;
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
    uint64_t loaded_ns, taken_ns;
    unsigned surplus;   /* runnable threads that the last census did not find */
    unsigned strangers; /* and those that a search of every thread did not */
    uint64_t strangers_ns;
    unsigned searched;
    /* Ids that were given out and not found. A fork that is preempted shows its thread later. */
    struct {
        int32_t tid;
        uint64_t until_ns;
    } awaited[4];
};

struct poller {
    struct recorder *recorder;
    struct poll_abilities abilities;
    struct kernel_memory *memory; /* NULL when all is read from /proc */
    struct pace pace;
    struct thread_files own;

    struct idmap threads_by_tid, processes_by_pid;
    struct list threads, processes;
    struct list active; /* processes, the last to run first */
    struct list ready;  /* threads */
    struct list grown, sighted;
    unsigned sweep_cursor, audit_cursor;
    uint64_t audited_ns, quiet_audited_ns, peeked_ns;
    uint64_t unanchored_ns; /* when such a thread last ran */
    int64_t counting_ns;    /* that may be spent on reading counts */
    struct census census;
    struct {
        uint32_t channel;
        uint8_t state;
    } channels[CHANNELS_KNOWN];

    /* The poll in progress, and the interval that it ends. */
    unsigned number;
    bool is_last;
    int cpu;
    unsigned flags; /* enum poll_flag */
    uint64_t now_ns, last_ns, late_ns;
    uint64_t others_ns;   /* the part of the interval that the recorder did not use */
    uint64_t deadline_ns; /* searches stop here, and go on in the next poll */

    uint64_t lead_ns; /* from getting the CPU to reading the clock, and from there to leaving */
    uint64_t ended_ns, due_ns, own_run_ns, chores_ns;
    uint64_t awake_ns; /* the recorder's, at the last poll; and likewise: */
    uint32_t own_switches, wakeups;
    struct scheduler_clock *clocks; /* for each CPU */
    int visited_cpu;
    unsigned chores;
    struct interrupt_counts interrupts;
};

/* The parts of a `struct source`. The poller takes `memory` over, which may be NULL. */
void *poller_open(struct recorder *recorder, struct kernel_memory *memory, struct error *error);
void poller_start(void *self);
uint64_t poller_step(void *self, uint64_t now_ns);
void poller_snapshot(void *self, uint64_t now_ns);
void poller_stop(void *self);
void poller_close(void *self);
/* Whether the kernel tells each thread's run time, and not only its process's. */
static inline bool poller_times_threads(const struct poller *poller)
{
    const struct poll_abilities *abilities = &poller->abilities;
    return !abilities->coarse_accounting &&
           (poller->memory || abilities->has_sched || abilities->has_schedstat);
}

static inline bool poller_has_time(const struct poller *poller)
{
    return clock_now_ns() < poller->deadline_ns;
}

static inline bool poller_is_smp(const struct poller *poller)
{
    return poller->recorder->cpus > 1;
}

static inline bool thread_is_active(const struct poller *poller, const struct polled_thread *thread)
{
    return thread->active_ns && thread->active_ns + ACTIVE_NS > poller->now_ns;
}

/* Searches try first the threads that have slept for about as long as they usually do. */
static inline bool thread_is_due(const struct poller *poller, const struct polled_thread *thread)
{
    return thread->active_ns + thread->usual_sleep_ns - thread->usual_sleep_ns / 4 <=
               poller->now_ns + poller->pace.period_ns &&
           thread_is_active(poller, thread);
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

/* Stops reading the kernel's memory, and says why. */
void poller_distrust_memory(struct poller *poller, const char *reason);

/* roster.c: which threads exist. */
void list_add(struct list *list, void *item);
void list_remove(struct list *list, const void *item);
/* Takes in the threads that the recorder has listed, and any that began since it did. */
void roster_begin(struct poller *poller);
/* Takes in the threads whose ids were given out after `former_tid`, up to `last_tid`. */
void roster_add_newborn(struct poller *poller, int32_t former_tid, int32_t last_tid);
/* Looks again for the threads whose ids came before they did. */
void roster_add_awaited(struct poller *poller);
void roster_activate(struct poller *poller, struct polled_process *process);
void roster_activate_thread(struct poller *poller, struct polled_thread *thread);
/* Retires the processes that have been quiet for long. */
void roster_cool(struct poller *poller);
void roster_remove(struct poller *poller, struct polled_thread *thread);
void roster_free(struct poller *poller);

/* threads.c: reading one thread. Whatever is learnt goes into its sighting. */
struct sighting *thread_sight(struct poller *poller, struct polled_thread *thread);
void thread_set_state(struct poller *poller, struct polled_thread *thread, uint8_t state);
/* A hash of the text of `wchan`; never 0. */
uint32_t channel_of(const char *text);
/* Reads its state, unless this poll already has. */
void thread_check_state(struct poller *poller, struct polled_thread *thread);
/* Reads `stat`, for its state, name, priority and CPU. */
void thread_describe(struct poller *poller, struct polled_thread *thread);
/* Reads its counters, and returns by how much its run time has grown since `since_ns`. */
uint64_t thread_time(struct poller *poller, struct polled_thread *thread, uint64_t since_ns);
/* Reads how it ran, given that it ran for what its sighting says. */
void thread_detail(struct poller *poller, struct polled_thread *thread);
/* Reads its counts of switches, and returns whether they show a run that no poll saw. */
bool thread_count(struct poller *poller, struct polled_thread *thread);

/* sightings.c: emits what was learnt, and forgets the threads that have ended. */
void sightings_emit(struct poller *poller);
void sightings_emit_channel(struct poller *poller, struct polled_thread *thread);

/* accounting.c: who ran. */
void accounting_read_clocks(struct poller *poller);
/* After the census: finds which threads had the time that is still only a process's, or nobody's.
 */
void accounting_tell_apart(struct poller *poller);

/* counting.c: the part of that for threads that the kernel does not time. */
void counting_tell_apart(struct poller *poller);

/* census.c: who is new, and who wants to run. */
bool census_begin(struct poller *poller);
void census_find_newborn(struct poller *poller);
void census_take(struct poller *poller);

/* scheduler_clock.c: brings `clocks[cpu]` up to date, by visiting that CPU. */
void scheduler_clock_measure(struct poller *poller, int cpu);
/* Does that for the CPU whose turn it is in this round, if any. */
void scheduler_clock_keep(struct poller *poller, unsigned round);

#endif
