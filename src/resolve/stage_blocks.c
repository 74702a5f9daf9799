/* Unpacks the BLOCK records of the preload library, and merges what they hold into the stream.
 *
 * They stay packed until after the ordering, where tens of millions of events a second would
 * otherwise wait. Each has come through it by its first time. */
#include "format/block.h"
#include "resolve/stage.h"

enum {
    /* More at once than a machine has busy threads: a trace made to exhaust memory. */
    OPEN_MOST = 16384,
    GATHERED_MOST = 512,
};

struct open_block {
    struct event head; /* the next of its events; with no kind, just the time of a plain call */
    uint64_t begin_ns, span_ticks;
    double ns_per_tick;
    const uint8_t *at, *end;
    struct block_reader reader;
    uint8_t bytes[];
};

struct blocks {
    struct stage stage;
    GPtrArray *open; /* the one with the earliest head last */
    uint64_t passed_ns;
    size_t gathered_count;
    struct plain_call gathered[GATHERED_MOST]; /* not yet passed on */
};

static inline uint64_t time_of(const struct open_block *block, uint64_t ticks)
{
    const int64_t within = CLAMP((int64_t)ticks, 0, (int64_t)block->span_ticks);
    return block->begin_ns + (uint64_t)(int64_t)((double)within * block->ns_per_tick);
}

static inline struct plain_reader plain_reader_of(const struct open_block *block)
{
    const struct coder *coder = &block->reader.coder;
    return (struct plain_reader){block->at, coder->cpu == CPU_NONE ? block->end : block->at,
                                 coder->time_ns, coder->address[KIND_SHORT_CALL / 16]};
}

static inline bool advance(struct open_block *block)
{
    struct plain_reader ahead = plain_reader_of(block);
    struct plain_call call;
    if (plain_call_get(&ahead, &call)) {
        block->head.kind = 0;
        block->head.time_ns = time_of(block, call.time_ns);
        return true;
    }
    do {
        if (!block_next(&block->reader, &block->at, block->end, &block->head))
            return false;
    } while (!block_may_hold(block->head.kind));
    block->head.clock = RAW_CLOCK_MONOTONIC;
    block->head.time_ns = time_of(block, block->head.time_ns);
    return true;
}

/* Moves the last block down to its place. Of equal times, the block that came first goes first. */
static inline void settle_last(GPtrArray *open, bool is_new)
{
    struct open_block **blocks = (struct open_block **)open->pdata;
    struct open_block *block = blocks[open->len - 1];
    guint at = open->len - 1;
    for (; at > 0 && blocks[at - 1]->head.time_ns < block->head.time_ns + is_new; at--)
        blocks[at] = blocks[at - 1];
    blocks[at] = block;
}

static void pass_gathered(struct blocks *blocks)
{
    if (blocks->gathered_count)
        stage_pass_calls(&blocks->stage, blocks->gathered, blocks->gathered_count);
    blocks->gathered_count = 0;
}

/* Takes the plain calls that come next in the block, up to a time. */
static void gather(struct blocks *blocks, struct open_block *block, uint64_t until_ns)
{
    struct coder *coder = &block->reader.coder;
    struct plain_reader reader = plain_reader_of(block), ahead = reader;
    struct plain_call *next = blocks->gathered + blocks->gathered_count;
    struct plain_call call = {.tid = coder->tid};
    uint64_t passed_ns = blocks->passed_ns;
    for (; next < blocks->gathered + GATHERED_MOST && plain_call_get(&ahead, &call);
         reader = ahead) {
        const uint64_t time_ns = time_of(block, call.time_ns);
        if (time_ns > until_ns)
            break;
        passed_ns = call.time_ns = MAX(time_ns, passed_ns);
        *next++ = call;
    }
    block->at = reader.at;
    coder->time_ns = reader.time;
    coder->address[KIND_SHORT_CALL / 16] = reader.address;
    blocks->passed_ns = passed_ns;
    blocks->gathered_count = (size_t)(next - blocks->gathered);
}

static void pass_until(struct blocks *blocks, uint64_t time_ns)
{
    GPtrArray *open = blocks->open;
    while (open->len) {
        struct open_block *block = open->pdata[open->len - 1];
        if (block->head.time_ns > time_ns)
            break;
        if (block->head.kind || blocks->gathered_count == GATHERED_MOST)
            pass_gathered(blocks);
        if (block->head.kind) {
            blocks->passed_ns = block->head.time_ns = MAX(block->head.time_ns, blocks->passed_ns);
            stage_pass(&blocks->stage, &block->head);
        } else {
            const struct open_block *other = open->len > 1 ? open->pdata[open->len - 2] : NULL;
            gather(blocks, block, other ? MIN(other->head.time_ns, time_ns) : time_ns);
        }
        if (advance(block))
            settle_last(open, false);
        else
            g_ptr_array_remove_index(open, open->len - 1);
    }
    pass_gathered(blocks);
}

static void open_block(struct blocks *blocks, const struct event *record)
{
    const uint64_t most = (uint64_t)1 << 52;
    struct open_block *block = g_malloc(sizeof *block + record->size);
    block->begin_ns = record->time_ns;
    block->span_ticks = MIN(record->as.block.span_ticks, most);
    block->ns_per_tick =
        (double)MIN(record->as.block.span_ns, most) / (double)MAX(block->span_ticks, 1);
    block->at = memcpy(block->bytes, record->data, record->size);
    block->end = block->at + record->size;
    block_reader_init(&block->reader, record->tid, RAW_CLOCK_MONOTONIC, 0);
    if (!advance(block)) {
        g_free(block);
        return;
    }
    g_ptr_array_add(blocks->open, block);
    settle_last(blocks->open, true);
}

static void push(struct stage *stage, struct event *event)
{
    struct blocks *blocks = (struct blocks *)stage;
    if (blocks->open->len)
        pass_until(blocks, blocks->open->len < OPEN_MOST ? event->time_ns : UINT64_MAX);
    if (event->kind != KIND_HORIZON)
        blocks->passed_ns = event->time_ns = MAX(event->time_ns, blocks->passed_ns);
    if (event->kind != KIND_BLOCK)
        stage_pass(stage, event);
    else if (event->size)
        open_block(blocks, event);
}

static void init(struct stage *stage)
{
    ((struct blocks *)stage)->open = g_ptr_array_new_with_free_func(g_free);
}

static void finish(struct stage *stage)
{
    pass_until((struct blocks *)stage, UINT64_MAX);
}

static void free_blocks(struct stage *stage)
{
    g_ptr_array_unref(((struct blocks *)stage)->open);
}

const struct stage_type stage_blocks = {
    .size = sizeof(struct blocks),
    .push = push,
    .init = init,
    .finish = finish,
    .free = free_blocks,
};
