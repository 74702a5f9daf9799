/* What a trace's events refer to: strings, frames, stacks, threads, and facts about the recording.
 *
 * A resolver or importer adds to it; a reader has all of it before the first event. Ids count up
 * from 1, and an id that is 0 or not defined gives an empty result, never a fault. Text comes from
 * the target: it may be anything, so print it through text/escape.h. */
#ifndef STINT_TRACE_CATALOG_H
#define STINT_TRACE_CATALOG_H

#include "base/idmap.h"
#include "format/event.h"

#include <glib.h>
#include <stdbool.h>

enum frame_flag {
    FRAME_KERNEL = 1 << 0,
    FRAME_INLINED = 1 << 1, /* into its caller */
    FRAME_UNNAMED = 1 << 2, /* `function` is only "module+offset" */
    FRAME_CUT = 1 << 3,     /* no real frame: the root of a stack whose outer frames are missing */
};

#define CUT_FRAME_NAME "[cut]"
/* The function and module of time that a program spends in the library that records it. */
#define OVERHEAD_FRAME_NAME "[tracing overhead]"

struct frame {
    uint32_t function, module, file; /* strings */
    uint32_t line;
    uint32_t flags;
    /* A string: the source file of a static function; for code that has neither a file nor a name,
     * its process. */
    uint32_t scope;
    uint32_t renamed_from; /* what `function` was before trace/namesakes.h changed it, or 0 */
    uint64_t offset;       /* in the module's file */
};

/* The string of the function's name as its source has it. */
static inline uint32_t frame_source_name(const struct frame *frame)
{
    return frame->renamed_from ? frame->renamed_from : frame->function;
}

/* Stacks form a tree: each is its innermost frame and the stack of its caller, which has a smaller
 * id, or 0. */
struct stack {
    uint32_t caller, frame;
};

#define THREAD_NAME_SIZE 64

/* One track: a reused tid makes a new thread. Name and priority are the last that it had. */
struct thread {
    uint32_t index; /* dense, for arrays; 0 is the unknown thread and 1 is idle */
    int32_t tid, pid, parent_tid;
    char name[THREAD_NAME_SIZE];
    uint8_t policy;
    int32_t prio;
    unsigned flags;                 /* enum thread_flag */
    uint64_t first_ns;              /* from when the tid means this thread */
    uint64_t start_ns;              /* 0 if its start was not seen */
    uint64_t described_ns;          /* when name and priority were noted */
    struct thread *earlier, *later; /* with the same tid */
    struct thread *last_found;      /* among those, if this is the latest */
    bool changed;                   /* since it was last stored */
};

static inline bool thread_is_of_rtos(const struct thread *thread)
{
    return thread->policy == POLICY_RTOS || thread->policy == POLICY_RTOS_INVERTED;
}

#define THREAD_INDEX_UNKNOWN 0
#define THREAD_INDEX_IDLE 1

struct catalog {
    GPtrArray *strings; /* char *; each array has an empty item 0 */
    GArray *frames;     /* struct frame */
    GArray *stacks;     /* struct stack */
    GPtrArray *threads; /* struct thread *, by index */
    GPtrArray *notices; /* char *: what the recorder and resolver told the user */
    GHashTable *facts;  /* key to value */

    GHashTable *string_ids, *frame_ids;
    struct idmap stack_ids, latest_by_tid;
    GPtrArray *changed_threads, *changed_facts;
    GArray *changed_frames; /* their ids */
    /* Set once a stored trace's is loaded: no thread is added after, so arrays can be sized by
     * their number, and a tid that a damaged catalog lacks is the unknown thread. */
    bool has_all_threads;
    uint64_t missing; /* definitions that a damaged trace lacks */
};

struct catalog *catalog_new(void);
void catalog_free(struct catalog *catalog);

/* Each returns the id of an equal item, adding one if need be. NULL and "" are string 0. */
uint32_t catalog_add_string(struct catalog *catalog, const char *text);
uint32_t catalog_add_frame(struct catalog *catalog, const struct frame *frame);
uint32_t catalog_add_stack(struct catalog *catalog, uint32_t caller, uint32_t frame);

/* Gives a name to a frame that was added without one. */
void catalog_name_frame(struct catalog *catalog, uint32_t id, const struct frame *named);

static inline const char *catalog_string(const struct catalog *catalog, uint64_t id)
{
    return catalog->strings->pdata[id < catalog->strings->len ? id : 0];
}

static inline const struct frame *catalog_frame(const struct catalog *catalog, uint64_t id)
{
    return &g_array_index(catalog->frames, struct frame, id < catalog->frames->len ? id : 0);
}

static inline const struct stack *catalog_stack(const struct catalog *catalog, uint64_t id)
{
    return &g_array_index(catalog->stacks, struct stack, id < catalog->stacks->len ? id : 0);
}

/* The innermost frame of a stack. */
static inline const struct frame *catalog_leaf(const struct catalog *catalog, uint64_t stack)
{
    return catalog_frame(catalog, catalog_stack(catalog, stack)->frame);
}

/* The stack of just its outermost frame. For a place, that is the function that the others were
 * inlined into. */
static inline uint32_t catalog_root(const struct catalog *catalog, uint32_t stack)
{
    while (catalog_stack(catalog, stack)->caller)
        stack = catalog_stack(catalog, stack)->caller;
    return stack;
}

static inline const struct frame *catalog_outermost(const struct catalog *catalog, uint32_t stack)
{
    return catalog_leaf(catalog, catalog_root(catalog, stack));
}

static inline struct thread *catalog_thread(const struct catalog *catalog, uint32_t index)
{
    return catalog->threads->pdata[index];
}

/* Adds a thread that has `tid` from `first_ns` on. */
struct thread *catalog_add_thread(struct catalog *catalog, int32_t tid, uint64_t first_ns);

/* Of the threads that have had the tid of `latest`, the one that had it at that time. */
struct thread *thread_life_at(struct thread *latest, uint64_t time_ns);

/* The thread that had `tid` at that time; a nameless one is added for a new tid. */
static inline struct thread *catalog_thread_at(struct catalog *catalog, int32_t tid,
                                               uint64_t time_ns)
{
    struct thread *thread = idmap_get(&catalog->latest_by_tid, (uint32_t)tid);
    if (!thread)
        return catalog_add_thread(catalog, tid, 0);
    return thread->earlier ? thread_life_at(thread, time_ns) : thread;
}

/* The main thread of `thread`'s process, which gives the process its name; else `thread`. */
const struct thread *catalog_process_of(const struct catalog *catalog, const struct thread *thread);

/* Call after changing a thread, so that it is stored again. */
void catalog_touch_thread(struct catalog *catalog, struct thread *thread);

/* Copies an event's data into a name. */
void thread_name_from(char name[THREAD_NAME_SIZE], const struct event *event);

/* Facts; docs/format.md lists the keys. One that is not set reads as "". */
void catalog_set_fact(struct catalog *catalog, const char *key, const char *value);
const char *catalog_fact(const struct catalog *catalog, const char *key);
uint64_t catalog_fact_number(const struct catalog *catalog, const char *key);
/* The classes of events that were recorded: the fact "events", as enum event_class. */
unsigned catalog_classes(const struct catalog *catalog);

/* False if the same notice is already there. */
bool catalog_add_notice(struct catalog *catalog, const char *text);

/* Storing: how much of a catalog has been written. Zeroed, nothing has. */
struct catalog_mark {
    uint32_t strings, frames, stacks, notices;
};

/* Passes the records for all that is new or changed since `mark` to `put`, and moves the mark. */
void catalog_store(struct catalog *catalog, struct catalog_mark *mark,
                   void (*put)(void *context, const struct event *record), void *context);

/* Roughly the memory that its threads, frames and stacks take, and its strings apart from their
 * text. */
uint64_t catalog_item_bytes(const struct catalog *catalog);
/* The number of frames in its deepest stack. */
uint32_t catalog_deepest_stack(const struct catalog *catalog);

/* Takes in such a record, or a raw INFO. Others are ignored. */
void catalog_load(struct catalog *catalog, const struct event *record);

#endif
