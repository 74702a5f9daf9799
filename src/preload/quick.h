/* coder_put() for the few kinds that a program makes millions of, unrolled by the compiler. */
#ifndef STINT_PRELOAD_QUICK_H
#define STINT_PRELOAD_QUICK_H

#include "preload/preload.h"

/* Which of a record's fields is of type A. */
enum quick_address {
    ADDRESS_NOWHERE,
    ADDRESS_FIRST,
    ADDRESS_SECOND,
};

/* Writes a record of this thread whose other fields are unsigned. */
static inline __attribute__((always_inline)) void
quick_put(struct preload_thread *thread, enum kind kind, uint64_t time, enum quick_address where,
          uint64_t first, uint64_t second, uint64_t third, uint64_t fourth)
{
    struct coder *coder = &thread->coder;
    if (UNLIKELY((size_t)(thread->end - thread->at) < RECORD_MOST)) {
        struct event event = event_make(kind, time, CPU_NONE, thread->tid);
        event.clock = thread->clock;
        event.as.field[0] = first;
        event.as.field[1] = second;
        event.as.field[2] = third;
        event.as.field[3] = fourth;
        preload_put(thread, &event);
        return;
    }
    uint8_t *head = thread->at;
    uint64_t step = zigzag(time - coder->time_ns);
    coder->time_ns = time;
    if (where) {
        const uint64_t address = where == ADDRESS_FIRST ? first : second;
        *(where == ADDRESS_FIRST ? &first : &second) = zigzag(address - coder->address[kind / 16]);
        coder->address[kind / 16] = address;
    }
    head[0] = (uint8_t)kind;
    head[1] = PART_FIRST_FIELD *
              ((first ? 1 : 0) + (second ? 2 : 0) + (third ? 4 : 0) + (fourth ? 8 : 0));
    uint8_t *at = varint_put_step(head + 2, step);
    at = first ? varint_put(at, first) : at;
    at = second ? varint_put(at, second) : at;
    at = third ? varint_put(at, third) : at;
    preload_commit(thread, fourth ? varint_put(at, fourth) : at);
}

#endif
