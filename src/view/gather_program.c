/* The tracks of what programs did: stacks, spans, calls, system calls, marks and counters. */
#include "analysis/calls.h"
#include "analysis/functions.h"
#include "analysis/profile.h"
#include "analysis/slices.h"
#include "analysis/syscall_names.h"
#include "analysis/syscalls.h"
#include "format/varint.h"
#include "view/content.h"

/* Deeper spans and calls are left out. The page draws fewer still, but sums all of these. */
#define MOST_DEPTH 1024
/* Each has a lane. */
#define MOST_COUNTERS 1000

static void take_sample(void *self, const struct thread *thread, uint32_t stack, uint64_t time_ns,
                        uint64_t weight)
{
    struct content *content = self;
    if (selection_has_stack(content->selection, stack))
        CONTENT_ADD(content, content_track(content, TRACK_SAMPLE, thread, 0), time_ns, time_ns,
                    content_stack(content, stack), weight);
}

/* A wait at a stack that is not selected still takes its part of the unseen time. */
static void take_off_cpu(void *self, const struct thread *thread, uint32_t stack, uint64_t begin_ns,
                         uint64_t end_ns, uint64_t room_ns)
{
    struct content *content = self;
    bool selected = selection_has_stack(content->selection, stack);
    CONTENT_ADD(content, content_track(content, TRACK_OFF_CPU, thread, 0), begin_ns, end_ns,
                selected ? 0 : STYLE_NOTABLE, selected ? content_stack(content, stack) : 0,
                room_ns);
}

/* NULL for the types that are gathered elsewhere, or not at all. */
static uint32_t *depth_of(struct content *content, const struct slice *slice)
{
    struct page_thread *own = content_thread_of(content, slice->thread);
    return slice->type == SLICE_SPAN   ? &own->open_spans
           : slice->type == SLICE_CALL ? &own->open_calls
                                       : NULL;
}

static void begin_slice(void *self, const struct slice *slice)
{
    uint32_t *depth = depth_of(self, slice);
    if (depth)
        ++*depth;
}

static void end_slice(void *self, const struct slice *slice)
{
    struct content *content = self;
    uint32_t *open = depth_of(content, slice);
    uint32_t depth = open ? --*open : MOST_DEPTH;
    if (depth >= MOST_DEPTH)
        return;
    uint32_t name = content_string(content, slice->name);
    if (slice->type == SLICE_CALL) {
        CONTENT_ADD(content, content_track(content, TRACK_CALL, slice->thread, depth),
                    slice->begin_ns, slice->end_ns, name);
        return;
    }
    uint64_t length_ns = slice->end_ns - slice->begin_ns;
    bool missed = slice->deadline_ns && length_ns > slice->deadline_ns;
    /* One that the range cuts cannot be said to have met its deadline. */
    bool whole = slice->begin_ns > content->selection->begin_ns &&
                 slice->end_ns < content->selection->end_ns;
    CONTENT_ADD(content, content_track(content, TRACK_SPAN, slice->thread, depth), slice->begin_ns,
                slice->end_ns, missed ? STYLE_NOTABLE : 0, name,
                missed || whole ? slice->deadline_ns : 0,
                missed ? length_ns - slice->deadline_ns : 0);
}

static void take_entry(void *self, const struct thread *thread, uint32_t path, uint64_t time_ns)
{
    struct content *content = self;
    CONTENT_ADD(content, content_track(content, TRACK_ENTRY, thread, 0), time_ns, time_ns,
                content_stack(content, path));
}

static void take_charge(void *self, const struct thread *thread, uint32_t path, uint64_t begin_ns,
                        uint64_t end_ns, uint64_t self_ns)
{
    struct content *content = self;
    CONTENT_ADD(content, content_track(content, TRACK_CHARGE, thread, 0), begin_ns, end_ns,
                content_stack(content, path), self_ns);
}

/* A coroutine's call can be told of after later ones, so it may need another level. */
static void take_return(void *self, uint32_t path, uint64_t end_ns, const struct call_split *call)
{
    struct content *content = self;
    uint64_t key = function_key(catalog_leaf(content->selection->catalog, path));
    uint32_t function = GPOINTER_TO_UINT(idmap_get(&content->functions, key));
    uint64_t lasted_ns = end_ns - call->begin_ns;
    struct track *track =
        track_free_from(&content->tracks, TRACK_RETURN, content_thread(content, call->thread),
                        content_time(content, end_ns), MOST_DEPTH);
    if (!function) {
        function = content_stack(content, path);
        idmap_put(&content->functions, key, GUINT_TO_POINTER(function));
    }
    if (track)
        CONTENT_ADD(content, track, end_ns, end_ns, function, lasted_ns, call->ready_ns,
                    lasted_ns - call->running_ns - call->ready_ns);
}

static void take_syscall(void *self, const struct syscall *call)
{
    struct content *content = self;
    const struct selection *selection = content->selection;
    bool failed = syscall_failed(call->result);
    const char *error =
        failed ? syscall_error_name(catalog_fact(selection->catalog, "machine"), call->result)
               : NULL;
    CONTENT_ADD(content, content_track(content, TRACK_SYSCALL, call->thread, 0), call->begin_ns,
                call->end_ns, failed ? STYLE_NOTABLE : 0,
                content_string(content, call->total->name), zigzag((uint64_t)call->result),
                error ? content_string(content, error) : 0,
                selection->begin_ns - MIN(call->begin_ns, selection->begin_ns), !call->timed);
}

static void take_counter(struct content *content, const struct event *event, uint32_t name)
{
    struct track *track = idmap_get(&content->counters, name);
    if (!track && content->counters.count < MOST_COUNTERS) {
        track = track_of(&content->tracks, TRACK_COUNTER, name, 0);
        idmap_put(&content->counters, name, track);
        if (content->counters.count == MOST_COUNTERS)
            json_array_append_new(
                json_object_get(content->manifest, "notices"),
                json_sprintf("a page has only the first %d counters", MOST_COUNTERS));
    }
    if (track)
        track_add_value(track, content_time(content, event->time_ns), event->as.counter.value, 0);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct content *content = self;
    char text[THREAD_NAME_SIZE];
    if (!selected)
        return;
    thread_name_from(text, event);
    uint32_t name = content_string(content, text);
    if (event->kind == KIND_MARK)
        CONTENT_ADD(content, content_track(content, TRACK_MARK, thread, 0), event->time_ns,
                    event->time_ns, name);
    else
        take_counter(content, event, name);
}

void gather_program(struct content *content)
{
    static const uint8_t kinds[] = {KIND_MARK, KIND_COUNTER, 0};
    content->samples = profile_new(content->pass, PROFILE_CPU);
    content->samples->on_sample = take_sample;
    content->off_cpu = profile_new(content->pass, PROFILE_OFF_CPU);
    content->off_cpu->on_wait = take_off_cpu;
    content->off_cpu->waits_in_user_code = true;
    content->samples->context = content->off_cpu->context = content;
    content->calls = calls_new(content->pass);
    content->calls->on_enter = take_entry;
    content->calls->on_charge = take_charge;
    content->calls->on_return = take_return;
    content->syscalls = syscalls_new(content->pass);
    content->syscalls->take = take_syscall;
    content->calls->context = content->syscalls->context = content;
    content->slices =
        slices_new(content->pass, (struct slice_observer){content, begin_slice, end_slice});
    pass_add(content->pass, (struct visitor){content, kinds, take_event});
}
