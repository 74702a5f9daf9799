#include "analysis/usage.h"

static struct irq_usage *irq_usage_of(struct usage *usage, uint32_t irq)
{
    struct irq_usage *found = idmap_get(&usage->irqs, irq);
    if (!found) {
        found = g_new0(struct irq_usage, 1);
        found->irq = irq;
        idmap_put(&usage->irqs, irq, found);
    }
    return found;
}

static void take_kernel_count(struct usage *usage, uint64_t total)
{
    if (!usage->counted) {
        usage->counted = true;
        usage->first_count = total;
        usage->switches_at_first_count = usage->switches;
    }
    usage->kernel_switches = total - usage->first_count;
    usage->placed_switches = usage->switches - usage->switches_at_first_count;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct usage *usage = self;
    /* It is the deepest use so far, so one from before the range holds too. */
    if (event->kind == KIND_STACK_USE) {
        usage_of(usage, thread)->stack_size = event->as.stack_use.size;
        usage_of(usage, thread)->stack_used = event->as.stack_use.used;
        return;
    }
    if (event->time_ns < usage->selection->begin_ns)
        return;
    if (event->kind == KIND_SWITCH) {
        /* Where only some threads are seen, one switch shows as two, with the unknown between. */
        if (thread->index == THREAD_INDEX_UNKNOWN)
            return;
        usage->switches++;
        usage->exact_switches += !event->as.sched_switch.uncertainty_ns;
        if (selected) {
            struct thread_usage *own = usage_of(usage, thread);
            own->switches++;
            own->preemptions += event->as.sched_switch.prev_state == STATE_READY &&
                                thread->index > THREAD_INDEX_IDLE;
        }
    } else if (event->kind == KIND_SWITCH_COUNT) {
        take_kernel_count(usage, event->as.switch_count.total);
    } else {
        irq_usage_of(usage, (uint32_t)event->as.irq_count.irq)->count += event->as.irq_count.count;
    }
}

static void take_interval(void *self, const struct interval *interval)
{
    struct thread_usage *own = usage_of(self, interval->thread);
    uint64_t length_ns = interval->end_ns - interval->begin_ns;
    own->state_ns[interval->state] += length_ns;
    if (interval->state == STATE_READY)
        histogram_add(&own->waits, length_ns);
}

static void take_irq(void *self, const struct irq_span *span)
{
    struct irq_usage *own = irq_usage_of(self, span->irq);
    own->count += !span->is_resumed;
    own->time_ns += span->end_ns - span->begin_ns;
    own->worst_ns = MAX(own->worst_ns, span->earlier_ns + span->end_ns - span->begin_ns);
}

static void clear_thread(gpointer own)
{
    histogram_free(&((struct thread_usage *)own)->waits);
}

struct usage *usage_new(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_SWITCH, KIND_SWITCH_COUNT, KIND_IRQ_COUNT, KIND_STACK_USE,
                                    0};
    struct usage *usage = g_new0(struct usage, 1);
    usage->selection = pass->selection;
    usage->threads = g_array_new(false, true, sizeof(struct thread_usage));
    g_array_set_clear_func(usage->threads, clear_thread);
    pass_add(pass, (struct visitor){usage, kinds, take_event, take_interval, take_irq, NULL});
    return usage;
}

void usage_free(struct usage *usage)
{
    g_array_unref(usage->threads);
    idmap_free(&usage->irqs, g_free);
    g_free(usage);
}

void thread_usage_add(struct thread_usage *sum, const struct thread_usage *one)
{
    for (int state = 0; state < STATE_COUNT; state++)
        sum->state_ns[state] += one->state_ns[state];
    sum->switches += one->switches;
    sum->preemptions += one->preemptions;
    histogram_merge(&sum->waits, &one->waits);
}
