#include "format/block.h"

void block_reader_init(struct block_reader *reader, int32_t tid, uint8_t clock, uint64_t time)
{
    block_coder_reset(&reader->coder, tid, clock, time);
    reader->filled = 0;
}

static bool next_ordinary(struct block_reader *reader, const uint8_t **at, const uint8_t *end,
                          struct event *event)
{
    struct coded coded = {*at, end, NULL, NULL};
    if (!coder_get(&reader->coder, &coded, event, 1))
        return false;
    *at = coded.records;
    if (event->kind == KIND_SHORT_CALL)
        event->kind = KIND_CALL_ENTER;
    if (event->kind == KIND_LOCK_ACQUIRE) {
        unsigned slot = block_slot(event->as.lock_acquire.lock, event->as.lock_acquire.site);
        reader->filled |= (uint64_t)1 << slot;
        reader->slots[slot].lock = event->as.lock_acquire.lock;
        reader->slots[slot].site = event->as.lock_acquire.site;
        reader->slots[slot].type = (uint8_t)event->as.lock_acquire.type;
        reader->slots[slot].flags = (uint8_t)event->as.lock_acquire.flags;
    }
    return true;
}

bool block_next(struct block_reader *reader, const uint8_t **at, const uint8_t *end,
                struct event *event)
{
    if (*at >= end)
        return false;
    unsigned code = **at;
    if (code < BLOCK_ACQUIRE)
        return next_ordinary(reader, at, end, event);

    struct coder *coder = &reader->coder;
    const uint8_t *next = *at + 1;
    unsigned slot = code % BLOCK_SLOTS;
    uint64_t step;
    if (!(reader->filled >> slot & 1) || !varint_get(&next, end, &step))
        return false;
    *at = next;
    coder->time_ns += unzigzag(step);
    /* Field by field: compilers clear a whole event with an instruction that is slow to start. */
    event->kind = code < BLOCK_RELEASE ? KIND_LOCK_ACQUIRE : KIND_LOCK_RELEASE;
    event->time_ns = coder->time_ns;
    event->tid = coder->tid;
    event->cpu = CPU_NONE;
    event->clock = coder->clock;
    event_set_data(event, NULL, 0);
    __builtin_memset(&event->as, 0, sizeof event->as);
    event->as.lock_acquire.lock = reader->slots[slot].lock;
    if (code < BLOCK_RELEASE) {
        event->as.lock_acquire.site = reader->slots[slot].site;
        event->as.lock_acquire.type = reader->slots[slot].type;
        event->as.lock_acquire.flags = reader->slots[slot].flags;
    }
    return true;
}
