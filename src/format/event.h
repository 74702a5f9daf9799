/* One record in memory. Recorders make them, the resolver rewrites them, analyses read them. */
#ifndef STINT_FORMAT_EVENT_H
#define STINT_FORMAT_EVENT_H

#include "format/inline.h"
#include "format/kinds.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EVENT_FIELDS 10
#define EVENT_DATA_MOST (512 * 1024) /* bytes */

#define U(name) uint64_t name;
#define I(name) int64_t name;
#define A U
#define S U
#define P U
#define KIND_MEMBER(NAME, member, number, class, keep, fields) \
    struct {                                                   \
        fields                                                 \
    } member; /* NOLINT(bugprone-macro-parentheses) */

struct event {
    uint64_t time_ns; /* in a raw record, ticks of `clock` */
    int32_t tid;
    int16_t cpu; /* or CPU_NONE */
    uint8_t kind;
    uint8_t clock;       /* enum raw_clock; always 0 once resolved */
    const uint8_t *data; /* borrowed, and not NUL-terminated */
    uint32_t size;
    union {
        uint64_t field[EVENT_FIELDS];
        KINDS(KIND_MEMBER)
    } as;
};

#undef KIND_MEMBER
#undef U
#undef I
#undef A
#undef S
#undef P

/* An event with every field zero and no data. */
SHARED_INLINE struct event event_make(enum kind kind, uint64_t time_ns, int cpu, int32_t tid)
{
    struct event event = {time_ns, tid, (int16_t)cpu, (uint8_t)kind, 0, NULL, 0, {{0}}};
    return event;
}

SHARED_INLINE void event_set_data(struct event *event, const void *data, size_t size)
{
    event->data = data;
    event->size = (uint32_t)size;
}

SHARED_INLINE void event_set_text(struct event *event, const char *text)
{
    event_set_data(event, text, __builtin_strlen(text));
}

/* Switches, wakeups and interrupts, which most traces are made of. */
static inline bool kind_is_scheduling(unsigned kind)
{
    return kind <= KIND_IRQ_EXIT;
}

enum kind_keep {
    KEEP_NONE,
    KEEP_OPEN,
    KEEP_LATEST,
    KEEP_RAW,
};

/* A row of the table. Bit n of each mask stands for field n. */
struct kind_shape {
    uint8_t fields; /* 0 for a kind that this version does not know */
    uint8_t keep;
    uint16_t event_class;
    uint16_t zigzagged, addresses, stacks, places;
};

extern const struct kind_shape kind_shapes[KIND_LIMIT];

static inline unsigned kind_class(unsigned kind)
{
    return kind_shapes[kind].event_class;
}

#endif
