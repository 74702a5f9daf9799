/* Unpacks the BLOCK records of the preload library. */
#include "format/block.h"
#include "resolve/stage.h"

static void push(struct stage *stage, struct event *block)
{
    struct block_reader reader;
    struct event event;
    const uint8_t *at = block->data;
    if (!block->size)
        return;
    block_reader_init(&reader, block->tid, block->clock, block->time_ns);
    while (block_next(&reader, &at, block->data + block->size, &event))
        if (block_may_hold(event.kind))
            stage_pass(stage, &event);
}

const struct stage_type stage_blocks = {
    .rank = RANK_EXPAND,
    .size = sizeof(struct stage),
    .kinds = (const uint8_t[]){KIND_BLOCK, 0},
    .push = push,
};
