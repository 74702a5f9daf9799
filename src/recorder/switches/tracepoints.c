#include "recorder/switches/tracepoints.h"

#include "base/cursor.h"
#include "format/linux_states.h"

#include <stdio.h>
#include <string.h>

/* Bits of common_flags. */
#define TRACE_FLAG_HARDIRQ 0x08
#define TRACE_FLAG_SOFTIRQ 0x10
#define CLONE_THREAD_FLAG 0x00010000

/* The first nap can be over before it has begun, if its code has to be paged in. */
#define NAP_NS (150 * NS_PER_US)
#define NAPS 2

struct tracepoint_type {
    const char *paths[2]; /* the first that exists is used */
    unsigned classes;     /* 0 for threads' starts and exits */
    enum kind kind;
    unsigned irq_base;
    void (*emit)(struct tracepoints *all, struct tracepoint *point, const uint8_t *record);
    const char *fields[TRACEPOINT_FIELDS];
};

/* A field that every kernel has. */
#define NUMBER(field) ((int32_t)trace_word_at(record + point->offsets[field]))
#define NUMBER_OR(field, absent) (point->offsets[field] ? NUMBER(field) : (absent))

static struct moment moment_of(const struct event *event)
{
    const struct moment when = {event->time_ns, event->clock};
    return when;
}

static __attribute__((noinline)) struct task *
learn_name(struct recorder *recorder, const struct event *event, int32_t tid, const uint8_t *name)
{
    struct task *task = tasks_get(recorder, tid, moment_of(event));
    memcpy(task->given_name, name, sizeof task->given_name);
    tasks_rename(recorder, task, (const char *)name, sizeof task->given_name, moment_of(event));
    return task;
}

/* Nearly always the thread is known, and the kernel gives its name as it did the last time. */
static struct task *named_task(struct recorder *recorder, const struct event *event, int32_t tid,
                               const uint8_t *name)
{
    struct task *task = idmap_get(&recorder->tasks, (uint32_t)tid);
    const trace_word *words = (const void *)name;
    bool is_same = task && task->given_name[0] == words[0] && task->given_name[1] == words[1] &&
                   task->given_name[2] == words[2] && task->given_name[3] == words[3];
    return is_same ? task : learn_name(recorder, event, tid, name);
}

/* The trial can be misled by a wait for a lock. A shifted kernel never gives 0. */
static __attribute__((noinline)) void set_unusual_state(struct tracepoints *all,
                                                        struct event *event, uint32_t bits,
                                                        const struct task *prev)
{
    all->is_shifted = all->is_shifted && bits;
    event->as.sched_switch.flags = 0;
    if (all->is_shifted)
        switch_set_shifted_state(event, bits, prev->flags & THREAD_KERNEL,
                                 all->classes & EVENTS_WAKEUPS);
    else
        event->as.sched_switch.prev_state = bits ? STATE_SLEEPING /* parked */ : STATE_READY;
}

static void emit_switch(struct tracepoints *all, struct tracepoint *point, const uint8_t *record)
{
    struct recorder *recorder = all->recorder;
    const uint32_t bits = (uint32_t)NUMBER(4);
    struct event *event = &point->event;
    struct task *prev = named_task(recorder, event, NUMBER(0), record + point->offsets[5]);
    named_task(recorder, event, NUMBER(1), record + point->offsets[6]);
    event->tid = prev->tid;
    event->as.sched_switch.next_tid = NUMBER(1);
    event->as.sched_switch.prev_prio = NUMBER(2);
    event->as.sched_switch.next_prio = NUMBER(3);
    if (all->is_shifted || bits & all->parked_bit)
        set_unusual_state(all, event, bits, prev);
    else
        event->as.sched_switch.prev_state = state_of_switch_bits(bits, prev->exited);
    if (NUMBER(2) != prev->prio)
        tasks_check_prio(recorder, prev, NUMBER(2), moment_of(event));
    recorder_emit(recorder, event);
}

static void emit_wakeup(struct tracepoints *all, struct tracepoint *point, const uint8_t *record)
{
    struct event *event = &point->event;
    const struct trace_entry *entry = (const void *)record;
    event->as.wakeup.woken_tid = NUMBER(0);
    event->as.wakeup.prio = NUMBER(1);
    event->as.wakeup.flags =
        entry->flags & (TRACE_FLAG_HARDIRQ | TRACE_FLAG_SOFTIRQ) ? WAKEUP_FROM_IRQ : 0;
    /* 2.6 also reports wakeups of threads that were awake. */
    if (NUMBER_OR(2, true))
        recorder_emit(all->recorder, event);
}

/* Timers have no field for a number, and so are all the one line. */
static void emit_irq(struct tracepoints *all, struct tracepoint *point, const uint8_t *record)
{
    point->event.as.irq_enter.irq = point->irq_base + (uint32_t)NUMBER_OR(0, 0);
    recorder_emit(all->recorder, &point->event);
}

static void emit_start(struct tracepoints *all, struct tracepoint *point, const uint8_t *record)
{
    struct recorder *recorder = all->recorder;
    const struct moment when = moment_of(&point->event);
    int32_t parent_tid = point->event.tid;
    int32_t tid = NUMBER_OR(0, NUMBER(1));
    int32_t pid = 0; /* only task_newtask says whether it is a thread */
    if (point->offsets[2])
        pid = NUMBER(2) & CLONE_THREAD_FLAG ? tasks_get(recorder, parent_tid, when)->pid : tid;
    tasks_start(recorder, tid, pid, parent_tid, when);
}

static void emit_exit(struct tracepoints *all, struct tracepoint *point, const uint8_t *record)
{
    (void)record;
    tasks_exit(all->recorder, point->event.tid, moment_of(&point->event));
}

/* clang-format off */
static const struct tracepoint_type types[] = {
    {{"sched/sched_switch"}, EVENTS_SWITCHES, KIND_SWITCH, 0, emit_switch,
     {"prev_pid", "next_pid", "prev_prio", "next_prio", "prev_state", "prev_comm", "next_comm"}},
    /* sched_waking (Linux 4.3) fires in the waker; sched_wakeup may fire on the woken CPU. */
    {{"sched/sched_waking", "sched/sched_wakeup"}, EVENTS_WAKEUPS, KIND_WAKEUP, 0, emit_wakeup,
     {"pid", "prio", "success"}},
    {{"sched/sched_wakeup_new"}, EVENTS_WAKEUPS, KIND_WAKEUP, 0, emit_wakeup,
     {"pid", "prio", "success"}},
    {{"irq/irq_handler_entry"}, EVENTS_IRQS, KIND_IRQ_ENTER, 0, emit_irq, {"irq"}},
    {{"irq/irq_handler_exit"}, EVENTS_IRQS, KIND_IRQ_EXIT, 0, emit_irq, {"irq"}},
    {{"irq/softirq_entry"}, EVENTS_IRQS, KIND_IRQ_ENTER, IRQ_SOFT, emit_irq, {"vec"}},
    {{"irq/softirq_exit"}, EVENTS_IRQS, KIND_IRQ_EXIT, IRQ_SOFT, emit_irq, {"vec"}},
    {{"timer/hrtimer_expire_entry"}, EVENTS_IRQS, KIND_IRQ_ENTER, IRQ_TIMERS, emit_irq, {NULL}},
    {{"timer/hrtimer_expire_exit"}, EVENTS_IRQS, KIND_IRQ_EXIT, IRQ_TIMERS, emit_irq, {NULL}},
    {{"task/task_newtask", "sched/sched_process_fork"}, 0, KIND_THREAD_START, 0, emit_start,
     {"pid", "child_pid", "clone_flags"}},
    {{"sched/sched_process_exit"}, 0, KIND_THREAD_EXIT, 0, emit_exit, {NULL}},
};
/* clang-format on */

typedef char the_list_has_room_for_its_end[COUNT_OF(types) < TRACEPOINTS_MOST ? 1 : -1];

unsigned tracepoint_read_format(int tracefs, const char *path, struct buffer *format)
{
    char file[128];
    uint64_t id = 0;
    snprintf(file, sizeof file, "events/%s/format", path);
    if (tracefs_read(tracefs, file, format))
        proc_find_number((char *)format->bytes, "ID:", &id);
    return (unsigned)id;
}

/* The layout is checked here, once, so that a record only needs to be long enough. */
static void place_field(struct tracepoint *point, size_t index, struct trace_field field)
{
    if (field.size < sizeof(trace_word) || field.offset % sizeof(trace_word))
        return;
    bool low_word_is_second = field.size == sizeof(uint64_t) && native_big_endian();
    point->offsets[index] = (uint16_t)(field.offset + low_word_is_second * sizeof(trace_word));
    if (field.offset + field.size > point->least_size)
        point->least_size = (uint16_t)(field.offset + field.size);
}

/* The format ends with the letter that the kernel prints for each bit. "I" came in Linux 4.14. */
static void read_state_letters(struct tracepoints *all, const char *format)
{
    all->needs_trial = strstr(format, "\"I\"");
    all->parked_bit = strstr(format, "512, \"P\"") ? SWITCH_BIT_OLD_PARKED : 0;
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
    point->emit = type->emit;
    point->irq_base = type->irq_base;
    point->event.kind = (uint8_t)type->kind;
    for (size_t i = 0; i < COUNT_OF(type->fields) && type->fields[i]; i++)
        place_field(point, i, trace_field_find((char *)format->bytes, type->fields[i]));
    if (type->kind == KIND_SWITCH && format->bytes)
        read_state_letters(all, (char *)format->bytes);
    all->classes |= type->classes;
    all->count++;
}

static bool has_whole_switch(const struct tracepoints *all)
{
    bool whole = all->classes & EVENTS_SWITCHES;
    for (size_t i = 0; i < TRACEPOINT_FIELDS; i++)
        whole = whole && all->list[0].offsets[i];
    return whole;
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
    return has_whole_switch(tracepoints) ||
           error_set(error, "the kernel has no sched_switch trace event");
}

void tracepoints_nap(void)
{
    const struct timespec nap = clock_timespec(NAP_NS);
    for (int i = 0; i < NAPS; i++)
        nanosleep(&nap, NULL);
}

void tracepoints_learn(struct tracepoints *tracepoints, const uint8_t *record, size_t size)
{
    const struct trace_entry *entry = trace_entry_of(record, size);
    const struct tracepoint *point = tracepoints->list;
    if (!entry || entry->id != point->id || size < point->least_size || !tracepoints->needs_trial)
        return;
    int32_t tid = NUMBER(0);
    int32_t bits = NUMBER(4);
    if (!bits || (tid == TID_IDLE && bits == SWITCH_BIT_SHIFTED_READY)) {
        tracepoints->is_shifted = bits;
        tracepoints->needs_trial = false;
    } else if (tid == tracepoints->recorder->own_pid && bits == SWITCH_BIT_SHIFTED_SLEEPING) {
        tracepoints->is_shifted = true; /* on a machine that is never idle, our own sleep tells */
    }
}

void tracepoints_set_uncertainty(struct tracepoints *tracepoints, uint64_t uncertainty_ns)
{
    for (size_t i = 0; i < tracepoints->count; i++) {
        struct event *event = &tracepoints->list[i].event;
        if (event->kind == KIND_SWITCH)
            event->as.sched_switch.uncertainty_ns = uncertainty_ns;
        else if (event->kind == KIND_WAKEUP)
            event->as.wakeup.uncertainty_ns = uncertainty_ns;
    }
}

bool tracepoints_emit(struct tracepoints *tracepoints, const uint8_t *record, size_t size, int cpu,
                      struct moment when)
{
    const struct trace_entry *entry = (const void *)record;
    struct tracepoint *point = tracepoints->list;
    if (size < sizeof *entry)
        return false;
    while (point->id && point->id != entry->id)
        point++;
    if (!point->id || size < point->least_size)
        return false;
    point->event.time_ns = when.time;
    point->event.clock = when.clock;
    point->event.cpu = (int16_t)cpu;
    point->event.tid = entry->tid;
    point->emit(tracepoints, point, record);
    return true;
}
