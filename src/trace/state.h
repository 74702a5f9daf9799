/* The state of the target as events pass: who runs on each CPU, and what each thread is doing.
 *
 * Whenever a state ends, an observer is given the interval that it lasted. This is the one place
 * that turns events into a timeline; the writer also takes its snapshots from it. */
#ifndef STINT_TRACE_STATE_H
#define STINT_TRACE_STATE_H

#include "trace/catalog.h"

/* A stretch of one thread in one state. With STATE_RUNNING it is a stint, and the stints of a CPU
 * leave no gaps: idle and unknown time belong to the threads of those names. */
struct interval {
    const struct thread *thread;
    uint64_t begin_ns, end_ns;
    uint64_t begin_uncertainty_ns, end_uncertainty_ns;
    enum thread_state state;
    enum thread_state next_state; /* STATE_UNKNOWN if the trace or a gap ends it */
    int cpu;                      /* where it ran, or ran last */
    int prio;                     /* in force at the time, so raised by inheritance */
    bool iowait;                  /* it left the CPU to wait for I/O */
    const struct thread *waker;   /* who ended a sleep, or began a READY interval; or NULL */
    bool woken_from_irq;          /* the waker was merely interrupted */
};

/* Under PREEMPT_RT a soft IRQ runs in a thread and can lose the CPU with it. It then has a span for
 * each of that thread's stints. */
struct irq_span {
    uint64_t begin_ns, end_ns;
    uint32_t irq;
    int cpu;
    unsigned depth;      /* how many others it interrupted */
    bool is_resumed;     /* this is not its first span */
    uint64_t earlier_ns; /* the length of those before */
};

#define IRQ_DEPTH_MOST 8

struct preempted_irqs {
    unsigned depth;
    struct irq_span spans[IRQ_DEPTH_MOST];
};

struct state_observer {
    void *self;
    void (*interval)(void *self, const struct interval *interval);
    void (*irq)(void *self, const struct irq_span *span);
};

struct thread_now {
    struct interval open; /* the state that it is in; `end_ns` is not set */
    char name[THREAD_NAME_SIZE];
    uint8_t policy;
    int32_t base_prio;
    bool described, exited;
    bool ready_unless_woken;          /* see enum switch_flag */
    const struct thread *early_waker; /* woke it just before it left the CPU */
    struct preempted_irqs *irqs;      /* what it was serving when it left the CPU, or NULL */
};

struct cpu_now {
    struct interval stint;
    bool seen;         /* false until something says who runs here */
    uint64_t idled_ns; /* when it last went idle */
    unsigned irq_depth;
    struct irq_span irqs[IRQ_DEPTH_MOST];
};

#define RECENT_THREADS 4096

struct state {
    struct catalog *catalog;
    struct state_observer observer;
    uint64_t begin_ns, now_ns;
    bool begun;
    bool lacks_soft_exits;       /* a soft IRQ never ended, and none has since */
    uint64_t missed_switches;    /* at least so many, which the source did not report as lost */
    struct thread_now **threads; /* by index; use state_of() */
    size_t thread_capacity;
    struct cpu_now *cpus;
    int cpu_count;
    struct idmap irq_names;
    struct thread
        *recent[RECENT_THREADS]; /* by the low bits of a tid that only one thread has had */
};

/* `observer`, and either of its functions, may be NULL. */
void state_init(struct state *state, struct catalog *catalog,
                const struct state_observer *observer);
void state_free(struct state *state);

/* Takes in the next event and returns its thread. */
struct thread *state_apply(struct state *state, const struct event *event);

/* Ends every open interval at `end_ns` and begins it again there: at the end of a trace, or to
 * bring a live view up to date. */
void state_cut(struct state *state, uint64_t end_ns);
/* Reports the interrupts that are being served at that time, as ending then. */
void state_cut_irqs(struct state *state, uint64_t end_ns);

/* Passes to `put` the events that rebuild this state in a fresh one. */
void state_snapshot(const struct state *state, void (*put)(void *context, const struct event *),
                    void *context);

struct thread_now *state_add_thread(struct state *state, const struct thread *thread);

static inline struct thread_now *state_of(struct state *state, const struct thread *thread)
{
    struct thread_now *now =
        thread->index < state->thread_capacity ? state->threads[thread->index] : NULL;
    return now ? now : state_add_thread(state, thread);
}

struct thread *state_find_thread(struct state *state, int32_t tid);

/* The thread that has `tid` now. */
static inline struct thread *state_thread(struct state *state, int64_t tid)
{
    struct thread *thread = state->recent[(uint32_t)tid % RECENT_THREADS];
    return thread && thread->tid == (int32_t)tid ? thread : state_find_thread(state, (int32_t)tid);
}

/* Likewise, or NULL for idle and for an unknown thread. */
static inline const struct thread *state_thread_if_any(struct state *state, int64_t tid)
{
    return tid > 0 ? state_thread(state, tid) : NULL;
}

/* The time so long before an event, or 0. */
static inline uint64_t time_before(const struct event *event, uint64_t age_ns)
{
    return event->time_ns - MIN(age_ns, event->time_ns);
}

/* "eth0", "softirq NET_RX" or "irq 17". It lives as long as the state. */
const char *state_irq_name(struct state *state, uint32_t irq);

#endif
