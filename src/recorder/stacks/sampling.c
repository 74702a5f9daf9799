#include "recorder/stacks/sampling.h"

#include "recorder/perf/ring.h"

#include <stdlib.h>
#include <string.h>

bool sampling_on_small_board(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) < UINT64_C(768)
                                                                                     << 20;
}

bool sampling_method_allowed(const struct recorder *recorder, const char *method)
{
    const char *chosen = recorder->settings->sampling.method;
    return strcmp(chosen, "auto") == 0 || strcmp(chosen, method) == 0;
}

static bool covers_everyone(const struct recorder *recorder)
{
    const struct record_settings *settings = recorder->settings;
    return !settings->command && !settings->process && settings->named_classes & EVENTS_STACKS;
}

bool sampling_has_subject(const struct recorder *recorder)
{
    return recorder->program.pid || covers_everyone(recorder);
}

bool sampling_covers(const struct recorder *recorder, const struct task *task)
{
    if (task->flags & THREAD_RECORDER || task->tid <= 0)
        return false;
    return task->flags & THREAD_TRACED || covers_everyone(recorder);
}

bool sampling_add_event(struct perf_set *set, const struct perf_event_attr *attr)
{
    struct perf_event_attr own = *attr;
    if (covers_everyone(set->recorder))
        return perf_set_add(set, attr, PERF_EVERY_THREAD, NULL);
    own.enable_on_exec = set->recorder->program.is_child;
    return perf_set_add_program(set, &own, NULL);
}

void sampling_start_events(struct perf_set *set)
{
    if (!set->recorder->program.is_child)
        perf_set_enable(set, true);
}

struct sent_thread {
    struct stack_image image;
    uint64_t taken_ns; /* of the stack in `image` */
    struct stack_range range;
};

static struct sent_thread *thread_of(struct stack_sender *sender, int32_t tid)
{
    struct sent_thread *thread = idmap_get(&sender->threads, (uint32_t)tid);
    if (!thread) {
        thread = memory_new(1, sizeof *thread);
        idmap_put(&sender->threads, (uint32_t)tid, thread);
    }
    return thread;
}

static void free_thread(void *thread)
{
    if (thread)
        stack_image_clear(&((struct sent_thread *)thread)->image);
    free(thread);
}

struct stack_range *stack_sender_range(struct stack_sender *sender, int32_t tid)
{
    return &thread_of(sender, tid)->range;
}

void stack_sender_send(struct stack_sender *sender, const struct thread_stack *stack,
                       const struct event *record)
{
    struct recorder *recorder = sender->recorder;
    struct event delta = event_make(KIND_STACK_DELTA, record->time_ns, record->cpu, record->tid);
    if (recorder->filter.shed & EVENTS_STACKS) {
        if (!sender->shed_count++)
            sender->shed_since_ns = recorder->now_ns;
        return;
    }
    for (uint32_t i = 0; i < stack->kernel_frames; i++)
        kernel_names_want(&sender->kernel_names, recorder, stack->kernel[i]);
    delta.clock = record->clock;
    struct sent_thread *thread = thread_of(sender, record->tid);
    thread->taken_ns = record->time_ns;
    stack_image_encode(&thread->image, stack, &sender->scratch, &delta);
    recorder_emit(recorder, &delta);
    recorder_emit(recorder, record);
}

void stack_sender_repeat(struct stack_sender *sender, uint64_t taken_ns, const struct event *record)
{
    const struct sent_thread *thread = idmap_get(&sender->threads, (uint32_t)record->tid);
    if (!thread || thread->taken_ns != taken_ns)
        return;
    struct thread_stack stack = thread->image.last;
    stack_sender_send(sender, &stack, record);
}

static void report_shed(struct stack_sender *sender)
{
    struct recorder *recorder = sender->recorder;
    const struct moment now = {recorder->now_ns, RAW_CLOCK_MONOTONIC};
    if (sender->shed_count)
        recorder_emit_loss(recorder, CPU_NONE, EVENTS_STACKS, sender->shed_count, now,
                           now.time - sender->shed_since_ns);
    sender->shed_count = 0;
}

uint64_t stack_sender_step(struct stack_sender *sender, uint64_t now_ns)
{
    if (!(sender->recorder->filter.shed & EVENTS_STACKS) ||
        now_ns > sender->shed_since_ns + NS_PER_S)
        report_shed(sender);
    return kernel_names_step(&sender->kernel_names, sender->recorder);
}

void stack_sender_observe(struct stack_sender *sender, const struct event *record)
{
    if (record->kind == KIND_THREAD_EXIT) {
        free_thread(idmap_remove(&sender->threads, (uint32_t)record->tid));
    } else if (record->kind == KIND_NEW_SPACE) {
        struct sent_thread *thread = idmap_get(&sender->threads, (uint32_t)record->tid);
        if (thread)
            memset(&thread->range, 0, sizeof thread->range);
    }
}

void stack_sender_snapshot(struct stack_sender *sender)
{
    idmap_free(&sender->threads, free_thread);
    kernel_names_forget_sent(&sender->kernel_names);
}

void stack_sender_stop(struct stack_sender *sender)
{
    report_shed(sender);
    while (kernel_names_step(&sender->kernel_names, sender->recorder) != NEVER_NS) {
    }
}

void stack_sender_free(struct stack_sender *sender)
{
    idmap_free(&sender->threads, free_thread);
    kernel_names_free(&sender->kernel_names);
    buffer_free(&sender->scratch);
}
