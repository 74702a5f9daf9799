#include "recorder/tracepoints.h"

#include "format/linux_states.h"

#include <stdio.h>
#include <string.h>

/* Bits of common_flags. */
#define TRACE_FLAG_HARDIRQ 0x08
#define TRACE_FLAG_SOFTIRQ 0x10
#define CLONE_THREAD_FLAG 0x00010000

/* One of the kernel's records, being read. */
struct hit {
    struct tracepoints *all;
    const struct tracepoint *point;
    const uint8_t *record;
    size_t size;
    int cpu;
    int32_t tid; /* the current thread */
    struct moment when;
};

struct tracepoint_type {
    const char *paths[2]; /* the first that exists is used */
    unsigned classes;
    void (*emit)(const struct hit *hit);
    const char *fields[7];
};

static int32_t number(const struct hit *hit, int field)
{
    return (int32_t)trace_field_read(hit->point->fields[field], hit->record, hit->size);
}

static struct event record_of(const struct hit *hit, enum kind kind)
{
    struct event record = event_make(kind, hit->when.time, hit->cpu, hit->tid);
    record.clock = hit->when.clock;
    return record;
}

static void take_name(const struct hit *hit, struct task *task, int field)
{
    const struct trace_field name = hit->point->fields[field];
    if (name.size > 8 && name.offset + name.size <= hit->size)
        tasks_rename(hit->all->recorder, task, (const char *)hit->record + name.offset, name.size,
                     hit->when);
}

static void emit_switch(const struct hit *hit)
{
    struct recorder *recorder = hit->all->recorder;
    struct task *prev = tasks_get(recorder, number(hit, 0), hit->when);
    struct task *next = tasks_get(recorder, number(hit, 1), hit->when);
    struct event record = record_of(hit, KIND_SWITCH);
    record.tid = prev->tid;
    record.as.sched_switch.next_tid = next->tid;
    record.as.sched_switch.prev_prio = number(hit, 2);
    record.as.sched_switch.next_prio = number(hit, 3);
    record.as.sched_switch.prev_state =
        state_of_switch_bits((uint32_t)number(hit, 4), prev->exited);
    record.as.sched_switch.uncertainty_ns = hit->all->uncertainty_ns;
    take_name(hit, prev, 5);
    take_name(hit, next, 6);
    tasks_check_prio(recorder, prev, number(hit, 2), hit->when);
    recorder_emit(recorder, &record);
}

static void emit_wakeup(const struct hit *hit)
{
    struct event record = record_of(hit, KIND_WAKEUP);
    /* 2.6 also reports wakeups of threads that were awake. */
    if (hit->point->fields[2].size && !number(hit, 2))
        return;
    record.as.wakeup.woken_tid = number(hit, 0);
    record.as.wakeup.prio = number(hit, 1);
    record.as.wakeup.uncertainty_ns = hit->all->uncertainty_ns;
    if (trace_field_read(hit->all->flags, hit->record, hit->size) &
        (TRACE_FLAG_HARDIRQ | TRACE_FLAG_SOFTIRQ))
        record.as.wakeup.flags = WAKEUP_FROM_IRQ;
    recorder_emit(hit->all->recorder, &record);
}

static void emit_irq(const struct hit *hit, enum kind kind, unsigned base)
{
    struct event record = record_of(hit, kind);
    record.as.irq_enter.irq = base + (uint32_t)number(hit, 0);
    recorder_emit(hit->all->recorder, &record);
}

static void emit_hard_enter(const struct hit *hit)
{
    emit_irq(hit, KIND_IRQ_ENTER, 0);
}

static void emit_hard_exit(const struct hit *hit)
{
    emit_irq(hit, KIND_IRQ_EXIT, 0);
}

static void emit_soft_enter(const struct hit *hit)
{
    emit_irq(hit, KIND_IRQ_ENTER, IRQ_SOFT);
}

static void emit_soft_exit(const struct hit *hit)
{
    emit_irq(hit, KIND_IRQ_EXIT, IRQ_SOFT);
}

/* With no field for a number, these are all the one line. */
static void emit_timer_enter(const struct hit *hit)
{
    emit_irq(hit, KIND_IRQ_ENTER, IRQ_TIMERS);
}

static void emit_timer_exit(const struct hit *hit)
{
    emit_irq(hit, KIND_IRQ_EXIT, IRQ_TIMERS);
}

static void emit_start(const struct hit *hit)
{
    struct recorder *recorder = hit->all->recorder;
    int32_t tid = number(hit, 0) ? number(hit, 0) : number(hit, 1);
    int32_t pid = 0; /* only task_newtask says whether it is a thread */
    if (hit->point->fields[2].size)
        pid = number(hit, 2) & CLONE_THREAD_FLAG ? tasks_get(recorder, hit->tid, hit->when)->pid
                                                 : tid;
    tasks_start(recorder, tid, pid, hit->tid, hit->when);
}

static void emit_exit(const struct hit *hit)
{
    tasks_exit(hit->all->recorder, hit->tid, hit->when);
}

static const struct tracepoint_type types[] = {
    {{"sched/sched_switch"},
     EVENTS_SWITCHES,
     emit_switch,
     {"prev_pid", "next_pid", "prev_prio", "next_prio", "prev_state", "prev_comm", "next_comm"}},
    /* sched_waking (Linux 4.3) fires in the waker; sched_wakeup may fire on the woken CPU. */
    {{"sched/sched_waking", "sched/sched_wakeup"},
     EVENTS_WAKEUPS,
     emit_wakeup,
     {"pid", "prio", "success"}},
    {{"sched/sched_wakeup_new"}, EVENTS_WAKEUPS, emit_wakeup, {"pid", "prio", "success"}},
    {{"irq/irq_handler_entry"}, EVENTS_IRQS, emit_hard_enter, {"irq"}},
    {{"irq/irq_handler_exit"}, EVENTS_IRQS, emit_hard_exit, {"irq"}},
    {{"irq/softirq_entry"}, EVENTS_IRQS, emit_soft_enter, {"vec"}},
    {{"irq/softirq_exit"}, EVENTS_IRQS, emit_soft_exit, {"vec"}},
    {{"timer/hrtimer_expire_entry"}, EVENTS_IRQS, emit_timer_enter, {NULL}},
    {{"timer/hrtimer_expire_exit"}, EVENTS_IRQS, emit_timer_exit, {NULL}},
    {{"task/task_newtask", "sched/sched_process_fork"},
     0,
     emit_start,
     {"pid", "child_pid", "clone_flags"}},
    {{"sched/sched_process_exit"}, 0, emit_exit, {NULL}},
};

unsigned tracepoint_read_format(int tracefs, const char *path, struct buffer *format)
{
    char file[128];
    uint64_t id = 0;
    snprintf(file, sizeof file, "events/%s/format", path);
    if (tracefs_read(tracefs, file, format))
        proc_find_number((char *)format->bytes, "ID:", &id);
    return (unsigned)id;
}

static void add_if_there(struct tracepoints *all, int tracefs, const struct tracepoint_type *type,
                         struct buffer *format)
{
    struct tracepoint *point = &all->list[all->count];
    for (size_t i = 0; i < COUNT_OF(type->paths) && type->paths[i] && !point->id; i++) {
        point->path = type->paths[i];
        point->id = tracepoint_read_format(tracefs, point->path, format);
    }
    if (!point->id)
        return;
    const char *text = (char *)format->bytes;
    point->type = type;
    point->classes = type->classes;
    for (size_t i = 0; i < COUNT_OF(type->fields) && type->fields[i]; i++)
        point->fields[i] = trace_field_find(text, type->fields[i]);
    all->id = trace_field_find(text, "common_type");
    all->flags = trace_field_find(text, "common_flags");
    all->tid = trace_field_find(text, "common_pid");
    all->classes |= type->classes;
    all->count++;
}

bool tracepoints_find(struct tracepoints *tracepoints, struct recorder *recorder, int tracefs,
                      bool lives, struct error *error)
{
    struct buffer format = {0};
    memset(tracepoints, 0, sizeof *tracepoints);
    tracepoints->recorder = recorder;
    if (pid_namespace())
        return error_set(error, "trace events have the pids of another namespace");
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].classes ? recorder_wants(recorder, types[i].classes) : lives)
            add_if_there(tracepoints, tracefs, &types[i], &format);
    buffer_free(&format);
    return tracepoints->classes & EVENTS_SWITCHES ||
           error_set(error, "the kernel has no sched_switch trace event");
}

void tracepoints_emit(struct tracepoints *tracepoints, const uint8_t *record, size_t size, int cpu,
                      struct moment when)
{
    unsigned id = (uint16_t)trace_field_read(tracepoints->id, record, size);
    int32_t tid = (int32_t)trace_field_read(tracepoints->tid, record, size);
    for (size_t i = 0; i < tracepoints->count; i++) {
        const struct hit hit = {tracepoints, &tracepoints->list[i], record, size, cpu, tid, when};
        if (hit.point->id == id) {
            hit.point->type->emit(&hit);
            return;
        }
    }
}
