/* The tracks of what programs did: stacks, spans, calls, the heap, marks and counters. */
#include "analysis/heap.h"
#include "analysis/profile.h"
#include "analysis/slices.h"
#include "view/content.h"

/* Deeper spans and calls are left out. */
#define MOST_DEPTH 32

static void take_sample(void *self, const struct thread *thread, uint32_t stack, uint64_t time_ns,
                        uint64_t weight)
{
    struct content *content = self;
    if (selection_has_stack(content->selection, stack))
        CONTENT_ADD(content, content_track(content, TRACK_SAMPLE, thread, 0), time_ns, time_ns,
                    content_stack(content, stack), weight);
}

static void take_off_cpu(void *self, const struct thread *thread, uint32_t stack, uint64_t begin_ns,
                         uint64_t end_ns, uint64_t share_ns)
{
    struct content *content = self;
    if (selection_has_stack(content->selection, stack))
        CONTENT_ADD(content, content_track(content, TRACK_OFF_CPU, thread, 0), begin_ns, end_ns,
                    content_stack(content, stack), share_ns);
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

static void take_heap_size(void *self, const struct thread *thread, uint64_t time_ns,
                           uint64_t bytes)
{
    struct content *content = self;
    const struct thread *process = catalog_process_of(content->selection->catalog, thread);
    if (selection_has_thread(content->selection, thread))
        track_add_value(content_track(content, TRACK_HEAP, process, 0),
                        content_time(content, time_ns), (int64_t)bytes);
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
        track_add_value(track_of(&content->tracks, TRACK_COUNTER, name, 0),
                        content_time(content, event->time_ns), event->as.counter.value);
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
    content->heap = heap_new(content->pass);
    content->heap->context = content;
    content->heap->on_change = take_heap_size;
    content->slices =
        slices_new(content->pass, (struct slice_observer){content, begin_slice, end_slice});
    pass_add(content->pass, (struct visitor){content, kinds, take_event});
}
