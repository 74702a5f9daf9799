/* What the samplers share: whom they cover, and sending stacks. */
#ifndef STINT_RECORDER_STACKS_SAMPLING_H
#define STINT_RECORDER_STACKS_SAMPLING_H

#include "base/stack_image.h"
#include "linux/maps.h"
#include "recorder/recorder.h"
#include "recorder/stacks/kernel_names.h"

struct perf_set;
struct perf_event_attr;

/* Little memory is taken as a sign of a slow CPU, which gets lower rates by default. */
bool sampling_on_small_board(void);
#define SMALL_BOARD_HZ 47

bool sampling_method_allowed(const struct recorder *recorder, const char *method);

/* Stacks are those of the named program and its children; with no program, those of every process,
 * but only if they were asked for by name. */
bool sampling_has_subject(const struct recorder *recorder);
bool sampling_covers(const struct recorder *recorder, const struct task *task);

/* Opens a perf event for those threads. A command's events start when it does. */
bool sampling_add_event(struct perf_set *set, const struct perf_event_attr *attr);
void sampling_start_events(struct perf_set *set);

/* Sends stacks as what changed. Zeroed but for `recorder`, it is ready. */
struct stack_sender {
    struct recorder *recorder;
    struct kernel_names kernel_names;
    struct idmap threads;
    struct buffer scratch;
    uint64_t shed_count, shed_since_ns;
};

/* Emits `stack` and then `record`, a SAMPLE or BLOCKED_AT; or counts them as lost if the link is
 * behind. */
void stack_sender_send(struct stack_sender *sender, const struct thread_stack *stack,
                       const struct event *record);

/* Likewise with the thread's stack of `taken_ns`, if that is the last that was sent. */
void stack_sender_repeat(struct stack_sender *sender, uint64_t taken_ns,
                         const struct event *record);

/* A place for the caller to remember where the thread's stack lies. */
struct stack_range *stack_sender_range(struct stack_sender *sender, int32_t tid);

/* To be called from the source's functions of those names, or `conclude` for the stop. */
uint64_t stack_sender_step(struct stack_sender *sender, uint64_t now_ns);
void stack_sender_observe(struct stack_sender *sender, const struct event *record);
void stack_sender_snapshot(struct stack_sender *sender);
void stack_sender_stop(struct stack_sender *sender);
void stack_sender_free(struct stack_sender *sender);

#endif
