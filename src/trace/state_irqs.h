/* The part of state.c that follows the interrupts which each CPU is serving. */
#ifndef STINT_TRACE_STATE_IRQS_H
#define STINT_TRACE_STATE_IRQS_H

#include "trace/state.h"

/* For IRQ_ENTER, IRQ_EXIT and IRQ_NAME. */
void irqs_enter(struct state *state, struct cpu_now *cpu, const struct event *event);
void irqs_exit(struct state *state, struct cpu_now *cpu, const struct event *event);
void irqs_name(struct state *state, const struct event *event);

/* The thread that has the CPU is about to leave it, inside an interrupt. */
void irqs_preempt(struct state *state, struct cpu_now *cpu, uint64_t time_ns);
/* A thread that left with `irqs` has just been given this CPU. */
void irqs_resume(struct cpu_now *cpu, struct thread_now *now);

#endif
