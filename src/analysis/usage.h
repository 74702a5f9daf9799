/* How each thread and interrupt used the CPUs. */
#ifndef STINT_ANALYSIS_USAGE_H
#define STINT_ANALYSIS_USAGE_H

#include "analysis/histogram.h"
#include "analysis/pass.h"

struct thread_usage {
    uint64_t state_ns[STATE_COUNT];  /* time running includes the interrupts that came meanwhile */
    uint64_t switches;               /* off a CPU, as the kernel counts them */
    uint64_t preemptions;            /* those that left it ready */
    struct histogram waits;          /* each time that it was ready but not running */
    uint64_t stack_size, stack_used; /* bytes, as firmware last measured them; else 0 */
};

struct irq_usage {
    uint32_t irq;
    uint64_t count;
    uint64_t time_ns, worst_ns; /* 0 where interrupts were only counted */
};

struct usage {
    GArray *threads;   /* struct thread_usage by thread index; may be shorter than the catalog's */
    struct idmap irqs; /* irq to struct irq_usage */
    uint64_t switches; /* of all threads, selected or not */
    uint64_t exact_switches; /* those without uncertainty */
    /* Between the first and the last reading of the kernel's own count. */
    uint64_t kernel_switches, placed_switches;

    const struct selection *selection;
    bool counted;
    uint64_t first_count, switches_at_first_count;
};

struct usage *usage_new(struct pass *pass);
void usage_free(struct usage *usage);

static inline struct thread_usage *usage_of(const struct usage *usage, const struct thread *thread)
{
    return thread_item(usage->threads, thread, sizeof(struct thread_usage));
}

/* Adds one thread's figures to a sum, whose `waits` the caller frees. */
void thread_usage_add(struct thread_usage *sum, const struct thread_usage *one);

#endif
