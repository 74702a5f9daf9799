#include "trace/state_irqs.h"

static void report_irq(struct state *state, struct irq_span *span, uint64_t end_ns)
{
    span->end_ns = end_ns;
    if (state->observer.irq)
        state->observer.irq(state->observer.self, span);
}

static bool is_soft(uint64_t irq)
{
    return irq >= IRQ_SOFT && irq < IRQ_VECTOR;
}

/* A soft IRQ, and the timer that it may be running, leave the CPU with the thread that they are in.
 * The idle task cannot be preempted there, so in its case the end was not recorded. */
void irqs_preempt(struct state *state, struct cpu_now *cpu, uint64_t time_ns)
{
    unsigned depth = cpu->irq_depth;
    if (!is_soft(cpu->irqs[0].irq))
        return;
    cpu->irq_depth = 0;
    state->lacks_soft_exits |= cpu->stint.thread->index == THREAD_INDEX_IDLE;
    if (state->lacks_soft_exits || cpu->stint.thread->index == THREAD_INDEX_UNKNOWN)
        return;
    struct thread_now *now = state_of(state, cpu->stint.thread);
    if (!now->irqs)
        now->irqs = g_new(struct preempted_irqs, 1);
    now->irqs->depth = depth;
    while (depth-- > 0) {
        report_irq(state, &cpu->irqs[depth], time_ns);
        now->irqs->spans[depth] = cpu->irqs[depth];
    }
}

void irqs_resume(struct cpu_now *cpu, struct thread_now *now)
{
    for (cpu->irq_depth = 0; cpu->irq_depth < now->irqs->depth; cpu->irq_depth++) {
        struct irq_span *span = &cpu->irqs[cpu->irq_depth];
        *span = now->irqs->spans[cpu->irq_depth];
        span->earlier_ns += span->end_ns - span->begin_ns;
        span->is_resumed = true;
        span->begin_ns = cpu->stint.begin_ns;
        span->cpu = cpu->stint.cpu;
    }
    g_clear_pointer(&now->irqs, g_free);
}

void irqs_enter(struct state *state, struct cpu_now *cpu, const struct event *event)
{
    /* Soft IRQs do not nest. */
    if (cpu->irq_depth && is_soft(cpu->irqs[0].irq) && is_soft(event->as.irq_enter.irq)) {
        state->lacks_soft_exits = true;
        cpu->irq_depth = 0;
    }
    if (cpu->irq_depth == IRQ_DEPTH_MOST)
        cpu->irq_depth = 0; /* their exits were missed */
    cpu->irqs[cpu->irq_depth] = (struct irq_span){.begin_ns = event->time_ns,
                                                  .irq = (uint32_t)event->as.irq_enter.irq,
                                                  .cpu = cpu->stint.cpu,
                                                  .depth = cpu->irq_depth};
    cpu->irq_depth++;
}

void irqs_exit(struct state *state, struct cpu_now *cpu, const struct event *event)
{
    for (unsigned depth = cpu->irq_depth; depth-- > 0;) {
        struct irq_span *span = &cpu->irqs[depth];
        if (span->irq != event->as.irq_exit.irq)
            continue;
        cpu->irq_depth = depth;
        state->lacks_soft_exits &= !is_soft(span->irq);
        report_irq(state, span, event->time_ns);
        return;
    }
}

void state_cut_irqs(struct state *state, uint64_t end_ns)
{
    for (int index = 0; index < state->cpu_count; index++)
        for (struct cpu_now *cpu = &state->cpus[index]; cpu->irq_depth;) {
            struct irq_span *span = &cpu->irqs[--cpu->irq_depth];
            if (!is_soft(span->irq) || !state->lacks_soft_exits)
                report_irq(state, span, end_ns);
        }
}

void irqs_name(struct state *state, const struct event *event)
{
    uint32_t irq = (uint32_t)event->as.irq_name.irq;
    if (!event->size)
        return;
    char *name = idmap_get(&state->irq_names, irq);
    if (!name) {
        name = g_malloc(THREAD_NAME_SIZE);
        idmap_put(&state->irq_names, irq, name);
    }
    thread_name_from(name, event);
}

const char *state_irq_name(struct state *state, uint32_t irq)
{
    if (irq == IRQ_TIMERS)
        return "hrtimer";
    char *name = idmap_get(&state->irq_names, irq);
    if (!name) {
        name = g_malloc(THREAD_NAME_SIZE);
        g_snprintf(name, THREAD_NAME_SIZE, "%s %u",
                   irq & IRQ_SOFT     ? "softirq"
                   : irq & IRQ_VECTOR ? "vector"
                                      : "irq",
                   irq % IRQ_SOFT);
        idmap_put(&state->irq_names, irq, name);
    }
    return name;
}
