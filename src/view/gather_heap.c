/* The track of changes to the heap, the table of their origins, and its findings. */
#include "analysis/heap.h"
#include "view/content.h"

/* Millions of blocks can come or go at once: those from before the range, and those of a process
 * that ends. They get one row for each origin. */
struct heap_batch {
    uint64_t time_ns;
    unsigned effects;
    GArray *bytes;   /* uint64_t, by origin */
    GArray *origins; /* uint32_t: those that have had any */
};

static void add_change(struct content *content, uint64_t time_ns, struct heap_block block,
                       unsigned effects)
{
    CONTENT_ADD(content, track_of(&content->tracks, TRACK_HEAP, 0, 0), time_ns, time_ns, effects,
                block.origin, block.size, time_ns - MIN(block.time_ns, time_ns));
}

static void flush_batch(struct content *content)
{
    struct heap_batch *batch = content->heap_batch;
    for (guint i = 0; i < batch->origins->len; i++) {
        uint32_t origin = g_array_index(batch->origins, uint32_t, i);
        uint64_t *bytes = &g_array_index(batch->bytes, uint64_t, origin);
        if (*bytes > 1)
            add_change(content, batch->time_ns,
                       (struct heap_block){*bytes - 1, batch->time_ns, origin}, batch->effects);
        *bytes = 0;
    }
    batch->origins->len = 0;
}

/* A sum in the batch is one more than its bytes, so that 0 means an origin that is not in it. */
static void add_to_batch(struct content *content, uint64_t time_ns, unsigned effects,
                         uint32_t origin, uint64_t bytes)
{
    struct heap_batch *batch = content->heap_batch;
    if (batch->time_ns != time_ns || batch->effects != effects)
        flush_batch(content);
    batch->time_ns = time_ns;
    batch->effects = effects;
    if (origin >= batch->bytes->len)
        g_array_set_size(batch->bytes, origin + 1);
    uint64_t *sum = &g_array_index(batch->bytes, uint64_t, origin);
    if (!*sum) {
        g_array_append_val(batch->origins, origin);
        *sum = 1;
    }
    *sum += bytes;
}

static void take_change(void *self, uint64_t time_ns, struct heap_block block, unsigned effects)
{
    struct content *content = self;
    if (time_ns < content->selection->begin_ns) {
        add_to_batch(content, 0, HEAP_HOLDS, block.origin,
                     effects & HEAP_HOLDS ? block.size : -block.size);
    } else if (effects == HEAP_HOLDS || effects == HEAP_LETS_GO) {
        add_to_batch(content, time_ns, effects, block.origin, block.size);
    } else {
        flush_batch(content);
        add_change(content, time_ns, block, effects);
    }
}

/* Beyond enum heap_effect, a row's effects may have an enum block_reach. It is that of one block
 * or, with REACH_IS_USUAL, of all of an origin's unfreed blocks but those whose rows follow. So
 * millions of blocks that are alike take one row. */
enum {
    REACH_IS_USUAL = HEAP_ENDS_SHORT_LIFE << 1,
    REACH_SHIFT = 7,
};
G_STATIC_ASSERT(REACH_IS_USUAL < 1 << REACH_SHIFT);

struct origin_reaches {
    uint64_t blocks[REACH_COUNT];
    enum block_reach usual;
    bool is_told;
};

struct exit_search {
    struct content *content;
    uint64_t time_ns;
    struct idmap origins; /* struct origin_reaches */
};

static enum block_reach reach_of(const struct exit_search *search, struct heap_block block)
{
    return heap_block_reach(search->content->heap, block, search->content->selection->begin_ns);
}

static void count_reach(void *self, struct heap_block block)
{
    struct exit_search *search = self;
    enum block_reach reach = reach_of(search, block);
    struct origin_reaches *own = idmap_get(&search->origins, block.origin);
    if (!own)
        idmap_put(&search->origins, block.origin, own = g_new0(struct origin_reaches, 1));
    if (reach != REACH_UNKNOWN && ++own->blocks[reach] > own->blocks[own->usual])
        own->usual = reach;
}

static void add_reach(void *self, struct heap_block block)
{
    const struct exit_search *search = self;
    enum block_reach reach = reach_of(search, block);
    struct origin_reaches *own = idmap_get(&search->origins, block.origin);
    if (reach == REACH_UNKNOWN)
        return;
    if (!own->is_told)
        add_change(search->content, search->time_ns,
                   (struct heap_block){0, search->time_ns, block.origin},
                   REACH_IS_USUAL | own->usual << REACH_SHIFT);
    own->is_told = true;
    if (reach != own->usual)
        add_change(search->content, search->time_ns, block, reach << REACH_SHIFT);
}

static void take_search(void *self, uint64_t time_ns, const struct heap_blocks *blocks)
{
    struct exit_search search = {self, time_ns};
    flush_batch(self);
    heap_blocks_each(blocks, count_reach, &search);
    heap_blocks_each(blocks, add_reach, &search);
    idmap_free(&search.origins, g_free);
}

void gather_heap(struct content *content)
{
    content->heap = heap_new(content->pass);
    content->heap->context = content;
    content->heap->on_change = take_change;
    content->heap->on_search = take_search;
    content->heap_batch = g_new0(struct heap_batch, 1);
    content->heap_batch->bytes = g_array_new(false, true, sizeof(uint64_t));
    content->heap_batch->origins = g_array_new(false, false, sizeof(uint32_t));
}

static void add_origins(struct content *content)
{
    const GArray *origins = content->heap->origins;
    struct track *table = track_of(&content->tracks, TRACK_ORIGINS, 0, 0);
    for (guint i = 0; i < origins->len; i++) {
        struct heap_origin origin = g_array_index(origins, struct heap_origin, i);
        if (!origin.site)
            origin = (struct heap_origin){0};
        CONTENT_ADD(
            content, table, 0, 0, content_thread(content, origin.thread), origin.stack,
            content_stack(content, heap_own_code_in(content->selection->catalog, origin.stack)));
    }
}

void gather_heap_results(struct content *content)
{
    struct heap *heap = content->heap;
    json_t *notices = json_array();
    flush_batch(content);
    add_origins(content);
    for (guint i = 0; i < heap->findings->len; i++)
        content_add_finding(content, "heap", heap_finding_text(heap->findings->pdata[i]));
    for (unsigned left = heap->doubts; left; left &= left - 1)
        json_array_append_new(notices, json_string(heap_doubt_text(left & -left)));
    json_object_set_new(content->manifest, "heap",
                        json_pack("{so si si si si}", "notices", notices, "steps", HEAP_STEPS,
                                  "parts", HEAP_GROWTH_PARTS, "least_rises", HEAP_LEAST_RISES,
                                  "short_life", HEAP_SHORT_LIFE_NS));
    g_array_unref(content->heap_batch->bytes);
    g_array_unref(content->heap_batch->origins);
    g_clear_pointer(&content->heap_batch, g_free);
    g_clear_pointer(&content->heap, heap_free);
}
