/* Puts records in time order.
 *
 * Recorders drain one CPU or thread after another, so the input is a few long rising runs. They
 * wait here encoded, at a few bytes a record, and are merged up to each HORIZON. Records with the
 * same time keep their order. */
#include "base/memory.h"
#include "format/coder.h"
#include "resolve/stage.h"

/* A stream that sends no HORIZON is merged anyway once it holds this much. */
#define MOST_WAITING_BYTES ((size_t)256 << 20)

/* A run is freed only once all of it has passed, so a long one is cut. */
#define RUN_MOST_BYTES ((size_t)250 << 10)

struct run {
    uint64_t number;
    struct buffer bytes;
    struct coder coder;
    struct coded left;
    struct event head;
};

struct order {
    struct stage stage;
    GPtrArray *heap; /* finished runs, the one with the earliest head first */
    struct run *growing;
    uint64_t runs;
    size_t waiting_bytes;
    uint64_t passed_ns;
};

static inline bool is_before(const struct run *a, const struct run *b)
{
    return a->head.time_ns != b->head.time_ns ? a->head.time_ns < b->head.time_ns
                                              : a->number < b->number;
}

static void sink_top(GPtrArray *heap)
{
    gpointer run = heap->pdata[0];
    guint at = 0;
    for (guint child; (child = 2 * at + 1) < heap->len; at = child) {
        if (child + 1 < heap->len && is_before(heap->pdata[child + 1], heap->pdata[child]))
            child++;
        if (!is_before(heap->pdata[child], run))
            break;
        heap->pdata[at] = heap->pdata[child];
    }
    heap->pdata[at] = run;
}

static void finish_run(struct order *order)
{
    struct run *run = g_steal_pointer(&order->growing);
    if (!run)
        return;
    order->waiting_bytes += run->bytes.capacity + sizeof *run;
    run->left = (struct coded){run->bytes.bytes, run->bytes.bytes + run->bytes.size, NULL, NULL};
    coder_reset(&run->coder);
    coder_get(&run->coder, &run->left, &run->head, 1);

    GPtrArray *heap = order->heap;
    guint at = heap->len;
    g_ptr_array_add(heap, run);
    for (; at > 0 && is_before(run, heap->pdata[(at - 1) / 2]); at = (at - 1) / 2)
        heap->pdata[at] = heap->pdata[(at - 1) / 2];
    heap->pdata[at] = run;
}

static void free_run(gpointer run)
{
    buffer_free(&((struct run *)run)->bytes);
    g_free(run);
}

static void pass_until(struct order *order, uint64_t horizon_ns)
{
    GPtrArray *heap = order->heap;
    finish_run(order);
    while (heap->len) {
        struct run *run = heap->pdata[0];
        if (run->head.time_ns > horizon_ns)
            break;
        /* A record that broke the promise of a HORIZON is late rather than lost. */
        order->passed_ns = run->head.time_ns = MAX(run->head.time_ns, order->passed_ns);
        stage_pass(&order->stage, &run->head);
        if (!coder_get(&run->coder, &run->left, &run->head, 1)) {
            order->waiting_bytes -= run->bytes.capacity + sizeof *run;
            g_ptr_array_remove_index_fast(heap, 0);
        }
        if (heap->len > 1)
            sink_top(heap);
    }
}

static void push(struct stage *stage, struct event *event)
{
    struct order *order = (struct order *)stage;
    if (event->kind == KIND_HORIZON) {
        pass_until(order, event->time_ns);
        stage_pass(stage, event);
        return;
    }
    if (order->growing && (event->time_ns < order->growing->coder.time_ns ||
                           order->growing->bytes.size > RUN_MOST_BYTES))
        finish_run(order);
    if (!order->growing) {
        order->growing = g_new0(struct run, 1);
        order->growing->number = order->runs++;
        coder_reset(&order->growing->coder);
    }
    struct run *run = order->growing;
    uint8_t *end =
        coder_put(&run->coder, event, buffer_room(&run->bytes, RECORD_MOST + event->size), NULL);
    run->bytes.size = (size_t)(end - run->bytes.bytes);
    if (order->waiting_bytes + run->bytes.size > MOST_WAITING_BYTES)
        pass_until(order, UINT64_MAX);
}

static void init(struct stage *stage)
{
    ((struct order *)stage)->heap = g_ptr_array_new_with_free_func(free_run);
}

static void finish(struct stage *stage)
{
    pass_until((struct order *)stage, UINT64_MAX);
}

static void free_order(struct stage *stage)
{
    finish_run((struct order *)stage);
    g_ptr_array_unref(((struct order *)stage)->heap);
}

const struct stage_type stage_order = {
    .size = sizeof(struct order),
    .push = push,
    .init = init,
    .finish = finish,
    .free = free_order,
};
