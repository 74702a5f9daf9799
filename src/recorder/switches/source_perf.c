/* Switches from perf events, by the best of four methods that the kernel and privilege allow. */
#include "base/clock.h"
#include "recorder/perf/lives.h"
#include "recorder/switches/interrupts.h"
#include "recorder/switches/tracepoints.h"

#include <sched.h>
#include <stdlib.h>

#define RING_BYTES (8U << 20)
#define WITNESS_PERIOD_NS (100 * NS_PER_MS)

enum method {
    /* Trace events: states, priorities, wakeups and interrupts. */
    METHOD_TRACEPOINTS,
    /* Switch records (Linux 4.3): both threads, and whether one was preempted. */
    METHOD_RECORDS,
    /* A sample at each switch (Linux 2.6.31), which names only the thread that leaves. */
    METHOD_SAMPLES,
    /* Switch records of the program's own threads, which need no privilege. */
    METHOD_OWN_RECORDS,
    METHOD_COUNT,
};

struct perf_cpu {
    int32_t running;
    int32_t exiting; /* the last thread to exit here */
    /* With METHOD_SAMPLES: a switch that waits for a later sample to say who came next. */
    bool waiting;
    struct event last;
    uint64_t last_drained_ns; /* a time on our clock that is before it */
};

struct perf {
    struct recorder *recorder;
    enum method method;
    struct perf_set set;
    struct tracepoints tracepoints;
    bool tells_preemption;
    uint64_t drained_ns; /* when the drain before this one began */
    uint64_t uncertainty_ns;
    struct perf_cpu *cpus;
};

extern const struct source source_perf;

/* A slow timer's samples show who has a CPU that never switches. */
static bool add_witness(struct perf *perf, uint64_t sample_type)
{
    struct perf_event_attr attr =
        perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, sample_type);
    attr.sample_period = WITNESS_PERIOD_NS;
    return perf_set_add(&perf->set, &attr, PERF_EVERY_THREAD, NULL);
}

static int32_t next_id(struct perf_record *record)
{
    return (int32_t)cursor_uint(&record->body, 4);
}

/* Returns a sample's thread, and leaves the cursor after its time. */
static int32_t open_sample(struct perf_record *record)
{
    next_id(record);
    int32_t tid = next_id(record);
    cursor_bytes(&record->body, sizeof(uint64_t));
    return tid;
}

/* The trace event in the rest of a sample; NULL in a witness's. */
static const uint8_t *trace_event_in(struct perf_record *record, size_t *size)
{
    *size = (uint32_t)next_id(record);
    return *size > sizeof(uint32_t) ? cursor_bytes(&record->body, *size) : NULL;
}

static void take_trial(void *tracepoints, struct perf_record *record)
{
    size_t size;
    open_sample(record);
    const uint8_t *raw = record->type == PERF_RECORD_SAMPLE ? trace_event_in(record, &size) : NULL;
    if (raw)
        tracepoints_learn(tracepoints, raw, size);
}

static bool open_tracepoints(struct perf *perf)
{
    const uint64_t sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_RAW;
    struct error unused;
    int tracefs = tracefs_open(&unused);
    bool found = tracefs >= 0 &&
                 tracepoints_find(&perf->tracepoints, perf->recorder, tracefs, false, &unused);
    if (tracefs >= 0)
        close(tracefs);
    for (size_t i = 0; found && i < perf->tracepoints.count; i++) {
        struct perf_event_attr attr =
            perf_attr(PERF_TYPE_TRACEPOINT, perf->tracepoints.list[i].id, sample_type);
        if (i == 0)
            attr = perf_with_lives(attr);
        found = perf_set_add(&perf->set, &attr, PERF_EVERY_THREAD, NULL);
    }
    perf->set.classes = perf->tracepoints.classes;
    if (found && perf->tracepoints.needs_trial) {
        perf_set_enable(&perf->set, true);
        tracepoints_nap();
        perf_set_try(&perf->set, take_trial, &perf->tracepoints);
    }
    return found && add_witness(perf, sample_type);
}

static struct perf_event_attr switch_records(void)
{
    struct perf_event_attr attr =
        perf_with_lives(perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, PERF_SAMPLE_TID));
    attr.context_switch = 1;
    attr.exclude_kernel = 1;
    attr.exclude_hv = 1;
    return attr;
}

/* The flag for a preemption came in Linux 4.17 without a bit to ask for it. A kernel that knows a
 * later bit has it; an earlier one shows that it does by setting it. */
static bool has_preemption_flag(struct recorder *recorder)
{
    struct perf_event_attr attr = switch_records();
    struct perf_set trial;
    attr.ksymbol = 1;
    perf_set_init(&trial, recorder, NULL, 0, 0);
    bool known = perf_set_add(&trial, &attr, 0, NULL);
    perf_set_close(&trial);
    return known;
}

static bool open_samples(struct perf *perf)
{
    struct perf_event_attr attr = perf_with_lives(perf_attr(
        PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_SAMPLE_TID | PERF_SAMPLE_ID));
    if (!perf_set_add(&perf->set, &attr, PERF_EVERY_THREAD, NULL))
        return false;
    add_witness(perf, attr.sample_type); /* 2.6.31 cannot share a ring, and does without */
    return true;
}

static bool open_method(struct perf *perf)
{
    struct perf_event_attr attr = switch_records();
    perf->set.classes = EVENTS_SWITCHES;
    switch (perf->method) {
    case METHOD_TRACEPOINTS:
        return open_tracepoints(perf);
    case METHOD_RECORDS:
        return perf_set_add(&perf->set, &attr, PERF_EVERY_THREAD, NULL) &&
               add_witness(perf, PERF_SAMPLE_TID);
    case METHOD_SAMPLES:
        return open_samples(perf);
    default:
        return perf->recorder->program.pid && perf_set_add_program(&perf->set, &attr, NULL);
    }
}

static void close_perf(void *self)
{
    struct perf *perf = self;
    perf_set_close(&perf->set);
    free(perf->cpus);
    free(perf);
}

static void *open_perf(struct recorder *recorder, struct error *error)
{
    struct perf *perf = memory_new(1, sizeof *perf);
    perf->recorder = recorder;
    perf->cpus = memory_new((size_t)recorder->cpus, sizeof *perf->cpus);
    for (int cpu = 0; cpu < recorder->cpus; cpu++)
        perf->cpus[cpu].running = perf->cpus[cpu].exiting = TID_UNKNOWN;
    perf_set_init(&perf->set, recorder, &source_perf, RING_BYTES, 0);
    while (!open_method(perf)) {
        perf_set_close(&perf->set);
        if (++perf->method == METHOD_COUNT) {
            perf_explain_refusal(error);
            close_perf(perf);
            return NULL;
        }
    }
    perf->tells_preemption = has_preemption_flag(recorder);
    perf->uncertainty_ns = recorder_uncertainty_ns(recorder, 0);
    tracepoints_set_uncertainty(&perf->tracepoints, perf->uncertainty_ns);
    recorder_claim(recorder, perf->set.classes);
    if (perf->method == METHOD_OWN_RECORDS)
        recorder_notice(recorder, "recording the program's own switches; as root, the trace would "
                                  "also have wakeups, interrupts and every other process");
    else
        recorder_fact(recorder, "exact=1");
    return perf;
}

static struct event switch_record(struct perf *perf, const struct perf_record *record, int32_t tid,
                                  enum thread_state left)
{
    struct task *prev = tasks_get(perf->recorder, tid, record->when);
    struct event event = event_make(KIND_SWITCH, record->when.time, record->cpu, tid);
    tasks_check_prio(perf->recorder, prev, PRIO_UNKNOWN, record->when);
    event.clock = record->when.clock;
    event.as.sched_switch.prev_state = tid == TID_IDLE ? STATE_READY : left;
    if (tid > 0 && prev->exited && left != STATE_READY)
        event.as.sched_switch.prev_state = STATE_DEAD;
    event.as.sched_switch.prev_prio = event.as.sched_switch.next_prio = PRIO_UNKNOWN;
    event.as.sched_switch.uncertainty_ns = perf->uncertainty_ns;
    return event;
}

static void emit_switch(struct perf *perf, struct event *event, int32_t next_tid)
{
    const struct moment when = {event->time_ns, event->clock};
    event->as.sched_switch.next_tid = tasks_get(perf->recorder, next_tid, when)->tid;
    perf->cpus[event->cpu].running = next_tid;
    recorder_emit(perf->recorder, event);
}

/* `tid` has this CPU now, and so has had it since the last switch. */
static void see_running(struct perf *perf, int cpu, int32_t tid)
{
    if (perf->cpus[cpu].waiting)
        emit_switch(perf, &perf->cpus[cpu].last, tid);
    perf->cpus[cpu].waiting = false;
}

static void take_sample(struct perf *perf, struct perf_record *record)
{
    struct perf_cpu *cpu = &perf->cpus[record->cpu];
    int32_t tid = open_sample(record);
    size_t size;
    const uint8_t *raw = perf->method == METHOD_TRACEPOINTS ? trace_event_in(record, &size) : NULL;
    if (raw) {
        tracepoints_emit(&perf->tracepoints, raw, size, record->cpu, record->when);
        return;
    }
    if (perf->method != METHOD_SAMPLES ||
        cursor_uint(&record->body, sizeof(uint64_t)) != perf->set.rings[record->cpu].first_id) {
        see_running(perf, record->cpu, tid);
        recorder_emit_running(perf->recorder, record->cpu, tid, record->when);
        return;
    }
    /* A thread that has been reaped has no tid left for its last switch: -1, or 0 on 2.6. */
    if (tid == TID_UNKNOWN || (tid == TID_IDLE && cpu->exiting > 0))
        tid = cpu->exiting;
    cpu->exiting = TID_UNKNOWN;
    see_running(perf, record->cpu, tid);
    cpu->last = switch_record(perf, record, tid, STATE_UNKNOWN);
    cpu->waiting = true;
    cpu->last_drained_ns = perf->drained_ns;
}

static void take_switch(struct perf *perf, struct perf_record *record)
{
    const struct perf_cpu *cpu = &perf->cpus[record->cpu];
    bool leaves = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
    bool preempted = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
    int32_t other = TID_UNKNOWN;
    if (record->type == PERF_RECORD_SWITCH_CPU_WIDE) {
        next_id(record);
        other = next_id(record);
    }
    next_id(record);
    int32_t tid = next_id(record);
    perf->tells_preemption |= preempted;
    struct event event;
    if (leaves) {
        event = switch_record(perf, record, tid == TID_UNKNOWN ? cpu->running : tid,
                              preempted                ? STATE_READY
                              : perf->tells_preemption ? STATE_SLEEPING
                                                       : STATE_UNKNOWN);
        emit_switch(perf, &event,
                    other == TID_UNKNOWN && record->type == PERF_RECORD_SWITCH_CPU_WIDE
                        ? cpu->exiting
                        : other);
    } else if (record->type == PERF_RECORD_SWITCH) {
        event = switch_record(perf, record, TID_UNKNOWN, STATE_UNKNOWN);
        emit_switch(perf, &event, tid);
    }
}

static void take_other(struct perf *perf, struct perf_record *record)
{
    int32_t tid = perf_take_life(perf->recorder, record);
    if (record->type != PERF_RECORD_EXIT || !tid)
        return;
    perf->cpus[record->cpu].exiting = tid;
    if (perf->method == METHOD_OWN_RECORDS) { /* its events end here */
        struct event event = switch_record(perf, record, tid, STATE_DEAD);
        emit_switch(perf, &event, TID_UNKNOWN);
    }
}

static void take_record(void *self, struct perf_record *record)
{
    if (record->type == PERF_RECORD_SAMPLE)
        take_sample(self, record);
    else if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE)
        take_switch(self, record);
    else
        take_other(self, record);
}

/* What followed a waiting switch may have been in the gap. */
static void observe(void *self, const struct event *record)
{
    struct perf *perf = self;
    if (record->kind == KIND_LOSS && record->as.loss.classes & EVENTS_SWITCHES && record->cpu >= 0)
        see_running(perf, record->cpu, TID_UNKNOWN);
}

static void start(void *self)
{
    struct perf *perf = self;
    perf->drained_ns = perf->recorder->now_ns;
    perf_set_enable(&perf->set, true);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct perf *perf = self;
    perf_set_drain(&perf->set, take_record, perf);
    perf->drained_ns = now_ns;
    return NEVER_NS;
}

static uint64_t settled_ns(void *self)
{
    const struct perf *perf = self;
    uint64_t settled = perf->drained_ns;
    for (int cpu = 0; cpu < perf->recorder->cpus; cpu++)
        if (perf->cpus[cpu].waiting && perf->cpus[cpu].last_drained_ns < settled)
            settled = perf->cpus[cpu].last_drained_ns;
    return settled - SETTLING_NS;
}

static void snapshot(void *self, uint64_t now_ns)
{
    struct perf *perf = self;
    (void)now_ns;
    if (perf->set.classes & EVENTS_IRQS)
        interrupts_emit_names(perf->recorder);
}

static void stop(void *self)
{
    struct perf *perf = self;
    int own_cpu = sched_getcpu();
    perf_set_stop(&perf->set, take_record, perf);
    for (int cpu = 0; cpu < perf->recorder->cpus; cpu++)
        see_running(perf, cpu, cpu == own_cpu ? perf->recorder->own_pid : TID_UNKNOWN);
}

const struct source source_perf = {
    .name = "perf",
    .provides = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS,
    .open = open_perf,
    .close = close_perf,
    .start = start,
    .step = step,
    .settled_ns = settled_ns,
    .observe = observe,
    .snapshot = snapshot,
    .stop = stop,
};
