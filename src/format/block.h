/* A block: a run of one thread's records, as the preload library writes them.
 *
 * It holds ordinary records (coder.h), and a short form for the lock operations that a busy thread
 * repeats. Each ordinary LOCK_ACQUIRE fills the slot that its lock and site hash to. After that,
 * one byte and a time can stand for it, or for the release of its lock:
 *
 *     BLOCK_ACQUIRE + slot, zigzag varint: ticks since the record before
 *     BLOCK_RELEASE + slot, the same
 *
 * A block depends on no other, so the recorder can send it as it is, in a BLOCK record. */
#ifndef STINT_FORMAT_BLOCK_H
#define STINT_FORMAT_BLOCK_H

#include "format/coder.h"

#define EVENTS_PRELOADED (EVENTS_WAITS | EVENTS_LOCKS | EVENTS_HEAP | EVENTS_CALLS | EVENTS_CHECKS)

#define BLOCK_SLOT_BITS 6
#define BLOCK_SLOTS (1 << BLOCK_SLOT_BITS)
#define BLOCK_ACQUIRE 0x80
#define BLOCK_RELEASE 0xc0

static inline unsigned block_slot(uint64_t lock, uint64_t site)
{
    return ((uint32_t)lock * 0x9e3779b1U + (uint32_t)site * 0x85ebca6bU) >> (32 - BLOCK_SLOT_BITS);
}

/* Whether a record may go from a program into the trace as it is. */
static inline bool block_may_hold(unsigned kind)
{
    return kind_class(kind) & EVENTS_PRELOADED || kind == KIND_RAW_STACK;
}

/* What the writer's and the reader's coder are set to at the start of a block. */
static inline void block_coder_reset(struct coder *coder, int32_t tid, uint8_t clock, uint64_t time)
{
    coder_reset(coder);
    coder->tid = tid;
    coder->clock = clock;
    coder->time_ns = time;
}

struct block_reader {
    struct coder coder;
    uint64_t filled; /* a bit for each slot */
    struct {
        uint64_t lock, site;
        uint8_t type, flags;
    } slots[BLOCK_SLOTS];
};

void block_reader_init(struct block_reader *reader, int32_t tid, uint8_t clock, uint64_t time);

/* Decodes the record at `*at` and moves past it. False at `end`, or at a malformed record. */
bool block_next(struct block_reader *reader, const uint8_t **at, const uint8_t *end,
                struct event *event);

#endif
