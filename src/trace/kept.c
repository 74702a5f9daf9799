#include "trace/kept.h"

enum {
    /* More open records than this in one thread means that their ends are not being recorded. */
    MOST_OPEN = 1024,
    MOST_PENDING = 64,
};

struct kept_latest {
    struct event event;
    int32_t pid;
};

static guint latest_hash(gconstpointer key)
{
    const struct kept_latest *latest = key;
    return g_int64_hash(&latest->event.as.field[0]) * 31 + (guint)latest->pid;
}

static gboolean latest_equal(gconstpointer one, gconstpointer other)
{
    const struct kept_latest *a = one;
    const struct kept_latest *b = other;
    return a->pid == b->pid && a->event.kind == b->event.kind &&
           a->event.as.field[0] == b->event.as.field[0];
}

static void own_data(struct event *event)
{
    event->data = event->size ? g_memdup2(event->data, event->size) : NULL;
}

static void free_data(gpointer event)
{
    g_free((gpointer)((struct event *)event)->data);
}

static void free_latest(gpointer latest)
{
    free_data(&((struct kept_latest *)latest)->event);
    g_free(latest);
}

static void free_open(gpointer open)
{
    if (open)
        g_array_unref(open);
}

static void keep_latest(struct kept *kept, const struct event *event, const struct thread *thread)
{
    struct kept_latest *latest = g_new(struct kept_latest, 1);
    *latest = (struct kept_latest){*event, thread->pid};
    own_data(&latest->event);
    kept->count += g_hash_table_add(kept->latest, latest) != 0;
}

static void keep_open(struct kept *kept, GArray **open, const struct event *event)
{
    if (!*open) {
        *open = g_array_new(false, false, sizeof(struct event));
        g_array_set_clear_func(*open, free_data);
    }
    if ((*open)->len == MOST_OPEN) {
        g_array_remove_range(*open, 0, MOST_OPEN / 2);
        kept->count -= MOST_OPEN / 2;
    }
    g_array_append_vals(*open, event, 1);
    own_data(&g_array_index(*open, struct event, (*open)->len - 1));
    kept->count++;
}

static void close_open(struct kept *kept, GArray *open, const struct event *event)
{
    for (guint i = open->len; i-- > 0;) {
        const struct event *opener = &g_array_index(open, struct event, i);
        if (opener->kind + 1 == event->kind && opener->as.field[0] == event->as.field[0]) {
            g_array_remove_index(open, i);
            kept->count--;
            return;
        }
    }
}

void kept_take(struct kept *kept, const struct event *event, const struct thread *thread)
{
    if (!kept->open) {
        kept->open = g_ptr_array_new_with_free_func(free_open);
        kept->latest = g_hash_table_new_full(latest_hash, latest_equal, free_latest, NULL);
    }
    if (thread->index >= kept->open->len)
        g_ptr_array_set_size(kept->open, (gint)thread->index + 1);
    GArray **open = (GArray **)&kept->open->pdata[thread->index];

    if (kind_shapes[event->kind].keep == KEEP_LATEST) {
        keep_latest(kept, event, thread);
    } else if (kind_shapes[event->kind].keep == KEEP_OPEN) {
        keep_open(kept, open, event);
    } else if (*open && event->kind == KIND_THREAD_EXIT) {
        kept->count -= (*open)->len;
        g_clear_pointer(open, g_array_unref);
    } else if (*open) {
        close_open(kept, *open, event);
    }
}

static void take_call(struct kept *kept, const struct plain_call *call, const struct thread *thread)
{
    const struct event event = plain_call_event(call);
    kept_take(kept, &event, thread);
}

/* Most calls return at once, and need never be kept. */
void kept_take_calls(struct kept *kept, const struct plain_call *calls, size_t count,
                     const struct thread *thread)
{
    const struct plain_call *pending[MOST_PENDING];
    size_t pending_count = 0;
    for (const struct plain_call *call = calls; call < calls + count; call++) {
        if (call->kind == KIND_CALL_ENTER && pending_count < MOST_PENDING) {
            pending[pending_count++] = call;
        } else if (call->kind == KIND_CALL_EXIT && pending_count &&
                   pending[pending_count - 1]->depth == call->depth) {
            pending_count--;
        } else {
            for (size_t i = 0; i < pending_count; i++)
                take_call(kept, pending[i], thread);
            pending_count = 0;
            take_call(kept, call, thread);
        }
    }
    for (size_t i = 0; i < pending_count; i++)
        take_call(kept, pending[i], thread);
}

void kept_snapshot(const struct kept *kept, void (*put)(void *context, const struct event *),
                   void *context)
{
    if (!kept->open)
        return;
    GHashTableIter each;
    gpointer latest;
    g_hash_table_iter_init(&each, kept->latest);
    while (g_hash_table_iter_next(&each, &latest, NULL))
        put(context, &((struct kept_latest *)latest)->event);
    for (guint thread = 0; thread < kept->open->len; thread++) {
        const GArray *open = kept->open->pdata[thread];
        for (guint i = 0; open && i < open->len; i++)
            put(context, &g_array_index(open, struct event, i));
    }
}

void kept_free(struct kept *kept)
{
    g_clear_pointer(&kept->open, g_ptr_array_unref);
    g_clear_pointer(&kept->latest, g_hash_table_unref);
    kept->count = 0;
}
