/* The host's short way with calls, of which a program makes tens of millions a second.
 *
 * A plain call is a CALL_ENTER or CALL_EXIT with no CPU, and no field but its depth and function.
 * They go from the preload library's blocks to the trace many at a time. Their bytes are those of
 * coder.h, so nothing that is stored shows which way they took. */
#ifndef STINT_FORMAT_PLAIN_CALL_H
#define STINT_FORMAT_PLAIN_CALL_H

#include "format/coder.h"

#define PART_DEPTH PART_FIRST_FIELD
#define PART_FUNCTION (PART_FIRST_FIELD << 1)
/* The most bytes that one takes, beside its time. */
#define PLAIN_CALL_MOST (2 + 3 * VARINT_MOST)

struct plain_call {
    uint64_t time_ns;
    uint64_t function; /* 0 in a CALL_EXIT */
    int32_t tid;
    uint16_t depth;
    uint8_t kind;
};

static inline struct event plain_call_event(const struct plain_call *call)
{
    struct event event = event_make(call->kind, call->time_ns, CPU_NONE, call->tid);
    event.as.call_enter.depth = call->depth;
    event.as.call_enter.function = call->function;
    return event;
}

/* What it takes to read them from a block. It is small, so that a loop can keep it in registers. */
struct plain_reader {
    const uint8_t *at, *end;
    uint64_t time, address; /* as in a coder */
};

/* Decodes the next record, but for its thread; or, unless that is a plain call, changes nothing. */
static inline __attribute__((always_inline)) bool plain_call_get(struct plain_reader *reader,
                                                                 struct plain_call *call)
{
    if (reader->end - reader->at < 2)
        return false;
    const uint8_t kind = reader->at[0], parts = reader->at[1], *next = reader->at + 2;
    const bool enters = kind == KIND_SHORT_CALL;
    uint64_t step, depth = 0, distance = 0;
    if ((!enters && kind != KIND_CALL_EXIT) ||
        parts & ~(enters ? PART_DEPTH | PART_FUNCTION : PART_DEPTH) ||
        !varint_get_step(&next, reader->end, &step) ||
        (parts & PART_DEPTH && (!varint_get(&next, reader->end, &depth) || depth > UINT16_MAX)) ||
        (parts & PART_FUNCTION && !varint_get(&next, reader->end, &distance)))
        return false;
    reader->at = next;
    call->time_ns = reader->time += unzigzag(step);
    reader->address += unzigzag(distance);
    call->function = enters ? reader->address : 0;
    call->depth = (uint16_t)depth;
    call->kind = enters ? KIND_CALL_ENTER : KIND_CALL_EXIT;
    return true;
}

/* As coder_put() with `times`, for a coder whose last record had no CPU. */
static inline uint8_t *plain_call_put(struct coder *coder, const struct plain_call *call,
                                      uint8_t *out, uint8_t **times)
{
    const struct plain_call put = *call; /* which the bytes cannot alias */
    const bool changes_thread = put.tid != coder->tid;
    *times = varint_put_step(*times, zigzag(put.time_ns - coder->time_ns));
    coder->time_ns = put.time_ns;
    coder->tid = put.tid;
    *out++ = put.kind;
    *out++ = (uint8_t)((changes_thread ? PART_TID : 0) | (put.depth ? PART_DEPTH : 0) |
                       (put.function ? PART_FUNCTION : 0));
    out = changes_thread ? varint_put(out, (uint32_t)put.tid + 1U) : out;
    out = put.depth ? varint_put(out, put.depth) : out;
    return put.function ? varint_put(out, put.function) : out;
}

#endif
