/* The recent past of every thread and CPU, in bounded memory, for looking back from a stall.
 * What no longer fits is forgotten, oldest first, and then reads as unknown. */
#ifndef STINT_ANALYSIS_STALLS_HISTORY_H
#define STINT_ANALYSIS_STALLS_HISTORY_H

#include "analysis/stalls/activity.h"
#include "base/clock.h"

/* The kernel's default period for its limit on real-time threads. */
#define RT_PERIOD_NS NS_PER_S

/* Items in time order. Each kind starts with its begin_ns and end_ns. */
struct time_ring {
    uint8_t *items;
    uint32_t item_size, capacity, first, count;
    uint64_t spare_ns; /* how much further back than the others it is kept */
};

static inline void *ring_at(const struct time_ring *ring, uint32_t at)
{
    return ring->items + (size_t)((ring->first + at) & (ring->capacity - 1)) * ring->item_size;
}

/* The place of the first item that ends after `time_ns`, or `count`. */
uint32_t ring_seek(const struct time_ring *ring, uint64_t time_ns);

struct lock_wait {
    uint64_t begin_ns, end_ns; /* NEVER_NS while it lasts */
    uint64_t lock;
    const char *lock_name; /* at the time, since addresses are used again; or NULL */
    const struct thread *holder, *releaser; /* at its begin and its end; NULL if unknown */
    uint32_t stack, holder_site;
    uint8_t type, flags;
    bool failed; /* it gave up */
};

struct stack_sample {
    uint64_t begin_ns, end_ns;
    uint32_t stack;
};

struct thread_history {
    struct time_ring phases, samples;
    struct time_ring waits; /* for locks, and for what may serve as one */
};

struct cpu_history {
    struct time_ring stints, irqs; /* both of struct phase */
    struct time_ring
        real_time; /* the stints of Linux's real-time threads again, for RT_PERIOD_NS more */
};

struct history {
    struct state *state;
    const struct activity *activity;
    struct thread_history *threads; /* by index */
    size_t thread_count;
    struct cpu_history *cpus; /* CPU_LIMIT of them */
    struct idmap lock_names;  /* a pid to an idmap of address to name */
    GStringChunk *names;
    const struct time_ring *expected; /* to be added to soon */
    uint64_t forced_idle_ns; /* when a CPU last idled though a thread had just had to leave it */
    uint64_t needed_from_ns; /* the owner keeps this up to date: nothing earlier is asked for */
    size_t bytes, bytes_most, ring_bytes_most;
};

/* Adds its visitor to the pass. The caller passes the activity's phases to history_add(). Names
 * are kept in `names`. */
void history_init(struct history *history, struct pass *pass, const struct activity *activity,
                  GStringChunk *names);
void history_free(struct history *history);

void history_add(struct history *history, const struct thread *thread, const struct phase *phase);

static inline const struct thread_history *history_of(const struct history *history,
                                                      const struct thread *thread)
{
    return &history->threads[thread->index < history->thread_count ? thread->index : 0];
}

/* How many stints a CPU had in a window: on average, or one of them. */
uint64_t history_stints_in(const struct history *history, uint64_t begin_ns, uint64_t end_ns);
uint64_t history_stints_on(const struct history *history, int cpu, uint64_t begin_ns,
                           uint64_t end_ns);

/* Goes through the phases of a thread or CPU, cut to a window and leaving no gap in it. */
struct phase_walk {
    const struct time_ring *ring;
    uint32_t at;
    uint64_t now_ns, end_ns;
    /* What follows the ring's last phase, which few walks get to. With neither, it is unknown. */
    const struct activity *activity;
    const struct thread *thread;
    const struct interval *open_stint;
    struct phase whole; /* the last phase, before it was cut */
};

struct phase_walk walk_thread(const struct history *history, const struct thread *thread,
                              uint64_t begin_ns, uint64_t end_ns);
struct phase_walk walk_cpu(const struct history *history, int cpu, uint64_t begin_ns,
                           uint64_t end_ns);
struct phase_walk walk_real_time(const struct history *history, int cpu, uint64_t begin_ns,
                                 uint64_t end_ns);
bool walk_next(struct phase_walk *walk, struct phase *phase);
/* A walk that goes on from the end of the last whole phase until `end_ns`. */
struct phase_walk walk_on(const struct phase_walk *walk, uint64_t end_ns);

/* The thread's last wait for a lock that overlaps the window, or NULL. */
const struct lock_wait *history_wait(const struct history *history, const struct thread *thread,
                                     uint64_t begin_ns, uint64_t end_ns);

#endif
