/* Cuts each thread's life into phases, in each of which it did one thing. This joins what the
 * scheduler, the interrupts and the program's own waits each say about it. */
#ifndef STINT_ANALYSIS_STALLS_ACTIVITY_H
#define STINT_ANALYSIS_STALLS_ACTIVITY_H

#include "analysis/pass.h"
#include "analysis/stalls/places.h"

enum doing {
    DOING_UNKNOWN,
    DOING_RUN,
    DOING_SLEEP, /* as far as can be seen, by choice */
    DOING_STOPPED,
    DOING_DEAD,
    /* In the rest it is held up. */
    DOING_READY,
    DOING_IRQ, /* on the CPU, but interrupted */
    DOING_LOCK,
    DOING_KERNEL,
};

enum phase_flag {
    PHASE_IOWAIT = 1 << 0,
    PHASE_WOKEN_BY_IRQ = 1 << 1,
    PHASE_WOKEN = 1 << 2,      /* it became ready by being woken, not by losing the CPU */
    PHASE_LEFT_READY = 1 << 3, /* it lost the CPU at the end */
    PHASE_UNFINISHED = 1 << 4, /* the trace, or a gap in it, ended it */
    PHASE_NEVER_READY =
        1 << 5,              /* its wakeup was not seen, so it may have been ready before the end */
    PHASE_THEN_RAN = 1 << 6, /* it was ready, and then got a CPU */
    PHASE_DOUBTFUL = 1 << 7, /* a sleep so much shorter than its blur that it may not have been */
};

struct phase {
    uint64_t begin_ns, end_ns;
    /* The interrupt of DOING_IRQ or PHASE_WOKEN_BY_IRQ, or IRQ_UNKNOWN; else the index of the
     * waker, or 0. In a CPU's history, the index of the thread that ran. */
    uint32_t other;
    uint32_t place;  /* where it waited: an id among the places */
    uint32_t object; /* stands for the futex, semaphore or condition that it waited on; or 0 */
    uint32_t uncertainty_ns; /* of its length */
    int16_t prio, cpu;
    int16_t syscall; /* or NO_SYSCALL */
    uint8_t abi;
    uint8_t doing, flags;
    uint8_t unplaced_runs; /* that polls counted in a sleep, at unknown times */
};

#define IRQ_UNKNOWN UINT32_MAX

static inline uint64_t phase_ns(const struct phase *phase)
{
    return phase->end_ns - phase->begin_ns;
}

/* How much a phase can have added to a stall in error: a brief one little, wherever it really was.
 */
static inline uint64_t phase_error_ns(const struct phase *phase)
{
    return MIN(phase->uncertainty_ns, 2 * phase_ns(phase));
}

static inline bool phase_is_held_up(const struct phase *phase)
{
    return phase->doing >= DOING_READY;
}

static inline bool phase_is_sleep(const struct phase *phase)
{
    return phase->doing == DOING_SLEEP && !(phase->flags & PHASE_DOUBTFUL);
}

/* The index of the thread that ended a sleep, or 0 if it was an interrupt or is not known. */
static inline uint32_t phase_waker(const struct phase *phase)
{
    return phase->flags & PHASE_WOKEN_BY_IRQ || phase->other <= THREAD_INDEX_IDLE ? 0
                                                                                  : phase->other;
}

/* What ended a sleep, as a number that is the same for the same thread or interrupt. */
static inline uint32_t phase_waker_key(const struct phase *phase)
{
    return phase->flags & PHASE_WOKEN_BY_IRQ ? phase->other | UINT32_C(1) << 31 : phase->other;
}

/* Between interrupts that are this close, a thread gets nothing done, if it runs at all. */
#define IRQS_JOINED_NS 5000

/* Whether a WAIT_BEGIN is for something that another thread holds, and not for work. */
bool wait_is_for_lock(const struct event *begin);

struct activity {
    struct state *state;
    struct places *places;
    void *self;
    /* Each real thread's phases come in order, without overlap. */
    void (*phase)(void *self, const struct thread *thread, const struct phase *phase);
    struct thread_activity *threads; /* by index */
    size_t thread_count;
    struct cpu_activity *cpus; /* CPU_LIMIT of them */
    uint64_t end_ns;
    bool exact;              /* switches were seen, not worked out from polls */
    uint64_t blur_ns;        /* how uncertain the time of a switch usually is */
    uint64_t sampler_ran_ns; /* when it last left a CPU, by polls; NEVER_NS while it has one */
};

/* Adds its visitor to the pass. Visitors that are added later see an event after its phases. */
void activity_init(struct activity *activity, struct pass *pass, struct places *places,
                   void (*phase)(void *self, const struct thread *thread,
                                 const struct phase *phase),
                   void *self);
void activity_free(struct activity *activity);

/* What a thread has been doing since its last phase, as if that ended at `end_ns`. */
struct phase activity_open_phase(const struct activity *activity, const struct thread *thread,
                                 uint64_t end_ns);

/* Ends a thread's open phase now. */
void activity_cut(struct activity *activity, const struct thread *thread, uint64_t now_ns);

#endif
