/* Turns the layout of an interval into SWITCH, WAKEUP and THREAD_STATE records. */
#include "resolve/solver/interval.h"

static struct cpu_shown *cpu_shown(const struct switch_writer *writer, int cpu)
{
    return &g_array_index(writer->cpus, struct cpu_shown, cpu);
}

/* The thread woke between the two times, and most likely at `time_ns`. Nobody saw who woke it. */
static void write_wakeup(const struct switch_writer *writer, struct thread_share *share,
                         uint64_t time_ns, uint64_t earliest_ns, uint64_t latest_ns)
{
    struct event event = event_make(KIND_WAKEUP, time_ns, CPU_NONE, TID_UNKNOWN);
    event.as.wakeup.woken_tid = share->tid;
    event.as.wakeup.prio = share->prio;
    event.as.wakeup.uncertainty_ns = MAX(time_ns - MIN(earliest_ns, time_ns), latest_ns - time_ns);
    writer->put(writer->context, &event);
    share->shown = STATE_READY;
}

static void write_switch(const struct switch_writer *writer, int cpu,
                         const struct solved_stint *next)
{
    struct cpu_shown *shown = cpu_shown(writer, cpu);
    int prio = next->share ? next->share->prio : next->tid == TID_IDLE ? PRIO_NORMAL : PRIO_UNKNOWN;
    if (shown->tid != next->tid) {
        struct event event = event_make(KIND_SWITCH, next->begin_ns, cpu, shown->tid);
        event.as.sched_switch.next_tid = next->tid;
        event.as.sched_switch.prev_state =
            shown->tid == TID_UNKNOWN ? STATE_UNKNOWN : shown->left_in;
        event.as.sched_switch.prev_prio = shown->prio;
        event.as.sched_switch.next_prio = prio;
        event.as.sched_switch.uncertainty_ns = MAX(shown->error_ns, next->begin_error_ns);
        event.as.sched_switch.flags = SWITCH_INFERRED;
        writer->put(writer->context, &event);
    }
    /* A stint that goes on across a poll on another CPU may hide a break in its doubtful part. */
    bool goes_on = shown->tid == next->tid && next->share && shown->error_ns;
    uint64_t carried_ns = goes_on ? shown->error_ns + (next->end_ns - next->begin_ns) : 0;
    shown->tid = next->tid;
    shown->prio = prio;
    shown->left_in = next->left_in;
    shown->error_ns = MAX(next->end_error_ns, carried_ns);
}

/* The time before which a wakeup of the share's thread cannot be put, given the first `count`
 * stints: it was running itself, or it would have taken its CPU from what ran there. */
static uint64_t asleep_since(const GArray *stints, guint count, const struct thread_share *share)
{
    while (count-- > 0) {
        const struct solved_stint *stint = &g_array_index(stints, struct solved_stint, count);
        bool is_less_urgent = stint->share
                                  ? stint->tid > 0 && rank_of(stint->share) > rank_of(share)
                                  : stint->tid == TID_IDLE;
        if (stint->share == share || (is_less_urgent && stint->cpu == share->cpu))
            return stint->end_ns + (stint->share == share);
    }
    return 0;
}

/* A thread gets a CPU that is idle, or takes it from another, as soon as it wakes. If the last one
 * left of its own accord, this one may have been waiting. */
static void wake_for(const struct switch_writer *writer, const struct poll_interval *interval,
                     guint at)
{
    const struct solved_stint *stint = &g_array_index(writer->stints, struct solved_stint, at);
    const struct cpu_shown *shown = cpu_shown(writer, stint->cpu);
    uint64_t asleep_ns = MIN(asleep_since(writer->stints, at, stint->share), stint->begin_ns);
    uint64_t doubt_ns = stint->begin_error_ns;
    uint64_t earliest_ns = CLAMP(shown->calm_ns, asleep_ns, stint->begin_ns);
    if (shown->tid == TID_IDLE ||
        (shown->left_in == STATE_READY && shown->prio > stint->share->prio))
        earliest_ns = stint->begin_ns;
    uint64_t time_ns = stint->begin_ns;
    if (shown->left_in != STATE_READY)
        time_ns = MIN(MAX(earliest_ns / 2 + time_ns / 2, MAX(asleep_ns, interval->begin_ns + 1)),
                      time_ns);
    rhythms_note_wakeup(writer->rhythms, stint->tid, time_ns,
                        earliest_ns == stint->begin_ns && !stint->begin_is_guess &&
                            !stint->share->guessed && !stint->share->doubt_ns);
    write_wakeup(writer, stint->share, time_ns, earliest_ns - MIN(doubt_ns, earliest_ns),
                 stint->begin_ns + doubt_ns);
}

static bool is_on_cpu(const struct switch_writer *writer, int32_t tid)
{
    ARRAY_EACH (struct cpu_shown, shown, writer->cpus)
        if (shown->tid == tid)
            return true;
    return false;
}

/* Changes of state that came with no switch. */
static void write_states(const struct switch_writer *writer, const struct poll_interval *interval)
{
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        const struct cpu_shown *shown = cpu_shown(writer, share->cpu);
        if (share->after == STATE_DEAD)
            g_hash_table_remove(writer->rhythms, GINT_TO_POINTER(share->tid));
        if (share->shown == share->after || share->tid == TID_UNKNOWN ||
            is_on_cpu(writer, share->tid))
            continue;
        uint64_t time_ns = MIN(shown->calm_ns, interval->end_ns) / 2 + interval->end_ns / 2;
        time_ns = MAX(time_ns, interval->begin_ns + 1);
        time_ns = MAX(time_ns, asleep_since(writer->stints, writer->stints->len, share));
        time_ns = MIN(time_ns, interval->end_ns);
        if (share->after == STATE_READY) {
            rhythms_note_wakeup(writer->rhythms, share->tid, time_ns, false);
            write_wakeup(writer, share, time_ns, shown->calm_ns, interval->end_ns);
            continue;
        }
        struct event event = event_make(KIND_THREAD_STATE, time_ns, CPU_NONE, share->tid);
        event.as.thread_state.state = share->after;
        event.as.thread_state.prio = share->prio;
        event.as.thread_state.uncertainty_ns = interval->end_ns - MIN(shown->calm_ns, time_ns);
        writer->put(writer->context, &event);
    }
}

/* A thread that moves must be off one CPU before it is on the other. */
static void release(const struct switch_writer *writer, const struct poll_interval *interval,
                    const struct solved_stint *stint)
{
    for (int cpu = 0; cpu < interval->cpus; cpu++) {
        struct solved_stint idle = {.tid = TID_IDLE,
                                    .begin_ns = stint->begin_ns,
                                    .begin_error_ns = interval->end_ns - interval->begin_ns,
                                    .left_in = STATE_READY};
        if (cpu != stint->cpu && cpu_shown(writer, cpu)->tid == stint->tid)
            write_switch(writer, cpu, &idle);
    }
}

static void write_stints(struct switch_writer *writer, const struct poll_interval *interval)
{
    ARRAY_EACH (struct solved_stint, stint, writer->stints) {
        struct cpu_shown *shown = cpu_shown(writer, stint->cpu);
        struct thread_share *share = stint->share;
        if (stint->tid > 0 && stint->tid != shown->tid)
            release(writer, interval, stint);
        if (share && share->shown != STATE_READY && stint->tid > 0 && stint->tid != shown->tid)
            wake_for(writer, interval, stint_at);
        write_switch(writer, stint->cpu, stint);
        if (share)
            share->shown = stint->left_in;
        if (stint->tid == TID_IDLE && stint->end_ns < interval->end_ns)
            shown->calm_ns = stint->begin_ns;
    }
}

static gint by_begin(gconstpointer one, gconstpointer other)
{
    uint64_t one_ns = ((const struct solved_stint *)one)->begin_ns;
    uint64_t other_ns = ((const struct solved_stint *)other)->begin_ns;
    return one_ns < other_ns ? -1 : one_ns > other_ns;
}

void switches_write(struct switch_writer *writer, struct poll_interval *interval,
                    const struct poll_interval *next)
{
    struct cpu_shown unknown = {
        .tid = TID_UNKNOWN, .prio = PRIO_UNKNOWN, .calm_ns = interval->begin_ns};
    while (writer->cpus->len < (guint)interval->cpus)
        g_array_append_val(writer->cpus, unknown);
    for (int cpu = 0; cpu < interval->cpus; cpu++)
        attribute_cpu(interval, next, cpu, &cpu_shown(writer, cpu)->tail_tid);
    rhythms_predict(writer->rhythms, interval);
    /* Of a thread that was not runnable, the state may have been any. */
    ARRAY_EACH (struct thread_share, share, interval->shares)
        share->shown = share->before == STATE_READY ? STATE_READY : STATE_UNKNOWN;
    g_array_set_size(writer->stints, 0);
    for (int cpu = 0; cpu < interval->cpus; cpu++) {
        arrange_cpu(interval, cpu, writer->stints_of_cpu);
        g_array_append_vals(writer->stints, writer->stints_of_cpu->data,
                            writer->stints_of_cpu->len);
    }
    g_array_sort(writer->stints, by_begin);
    write_stints(writer, interval);
    write_states(writer, interval);
    ARRAY_EACH (struct cpu_shown, shown, writer->cpus)
        if (interval->flags & POLL_SETTLED || shown->tid == TID_IDLE)
            shown->calm_ns = interval->end_ns;
}
