/* What a page is made from, shared by the files that gather it.
 *
 * Strings, stacks and threads get into the page only when a row refers to them, so a page of one
 * process says nothing of the rest of the trace. */
#ifndef STINT_VIEW_CONTENT_H
#define STINT_VIEW_CONTENT_H

#include "analysis/pass.h"
#include "analysis/stalls.h"
#include "view/track.h"
#include "wording/finding_text.h"

#include <jansson.h>

struct page_thread {
    bool used;
    uint64_t run_ns;
    uint32_t open_spans, open_calls;
};

struct content {
    struct pass *pass;
    const struct selection *selection;
    struct tracks tracks;
    json_t *manifest; /* page/data/model.ts describes it */
    GArray *threads;  /* struct page_thread, by index */
    GString *strings; /* each is one line */

    GHashTable *string_ids;
    GStringChunk *string_keys;
    GArray *stack_ids, *site_ids; /* the page's, by the catalog's */
    GArray *other_uses;           /* of CPUs */
    struct idmap counters;        /* tracks, by name */
    struct idmap functions;       /* a stack of the page's, by function_key() */
    struct profile *samples, *off_cpu;
    struct locks *locks;
    struct slices *slices;
    struct calls *calls;
    struct syscalls *syscalls;
    struct heap *heap;
    struct heap_batch *heap_batch;
    struct races *races;
    struct cache *cache;
    struct checked *checked;
};

void content_init(struct content *content, struct pass *pass);
void content_free(struct content *content);

/* Each returns the page's number for the thing. No text, stack or thread is 0. */
uint32_t content_string(struct content *content, const char *text);
uint32_t content_stack(struct content *content, uint64_t stack);
/* The same, from the program's own code outwards. */
uint32_t content_site(struct content *content, uint64_t stack);

/* Adds a finding to one of the page's panels, and clears it. */
void content_add_finding(struct content *content, const char *panel, struct finding_text text);

static inline struct page_thread *content_thread_of(struct content *content,
                                                    const struct thread *thread)
{
    return thread_item(content->threads, thread, sizeof(struct page_thread));
}

static inline uint32_t content_thread(struct content *content, const struct thread *thread)
{
    if (!thread)
        return 0;
    content_thread_of(content, thread)->used = true;
    return thread->index;
}

/* The page's time for one of the trace's; anything earlier is 0. */
static inline uint64_t content_time(const struct content *content, uint64_t time_ns)
{
    return time_ns - MIN(time_ns, content->selection->begin_ns);
}

/* Adds a row with the trace's times. What follows them are its values. */
#define CONTENT_ADD(content, track, begin_ns, end_ns, ...)                           \
    track_add(track, content_time(content, begin_ns), content_time(content, end_ns), \
              (uint64_t[VALUE_COLUMNS]){__VA_ARGS__})

static inline struct track *content_track(struct content *content, enum track_kind kind,
                                          const struct thread *thread, uint32_t level)
{
    return track_of(&content->tracks, kind, content_thread(content, thread), level);
}

/* Text as a JSON value: one line, with nothing unprintable. */
json_t *json_line(const char *text);

/* Each adds visitors to the pass: for CPUs, threads and interrupts; for what programs did; for
 * locks; for the heap; for races and caches. */
void gather_schedule(struct content *content);
void gather_program(struct content *content);
void gather_locks(struct content *content);
void gather_heap(struct content *content);
void gather_checks(struct content *content);

/* These must follow the pass, in this order. The first three add to tracks. */
void gather_lock_results(struct content *content);
void gather_heap_results(struct content *content);
void gather_check_results(struct content *content);
void gather_stalls(struct content *content, const struct stalls *stalls);
void gather_facts(struct content *content, const char *file);

#endif
