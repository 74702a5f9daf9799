#include "format/event.h"

/* For callers that are compiled for size. */
extern inline struct event event_make(enum kind kind, uint64_t time_ns, int cpu, int32_t tid);
extern inline void event_set_data(struct event *event, const void *data, size_t size);
extern inline void event_set_text(struct event *event, const char *text);

/* Here a row's fields expand to a list of their types, which MASK folds into bits. */
enum field_type {
    TYPE_PLAIN = 1,
    TYPE_ZIGZAG = 2,
    TYPE_ADDRESS = 4,
    TYPE_STACK = 8,
    TYPE_PLACE = 16,
};

#define U(name) TYPE_PLAIN,
#define I(name) TYPE_ZIGZAG,
#define A(name) TYPE_ZIGZAG | TYPE_ADDRESS,
#define S(name) TYPE_STACK,
#define P(name) TYPE_PLACE,

#define HAS(type, field, bit) ((((field) & (type)) != 0) << (bit))
#define MASK(type, a, b, c, d, e, f, g, h, i, j, ...)                                          \
    (HAS(type, a, 0) | HAS(type, b, 1) | HAS(type, c, 2) | HAS(type, d, 3) | HAS(type, e, 4) | \
     HAS(type, f, 5) | HAS(type, g, 6) | HAS(type, h, 7) | HAS(type, i, 8) | HAS(type, j, 9))
#define SHAPE(member, class, keep, ...)                                         \
    {                                                                           \
        sizeof(((struct event *)0)->as.member) / sizeof(uint64_t), keep, class, \
            MASK(TYPE_ZIGZAG, __VA_ARGS__), MASK(TYPE_ADDRESS, __VA_ARGS__),    \
            MASK(TYPE_STACK, __VA_ARGS__), MASK(TYPE_PLACE, __VA_ARGS__)        \
    }
#define ROW(NAME, member, number, class, keep, fields) \
    [number] = SHAPE(member, EVENTS_##class, KEEP_##keep, fields 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),

const struct kind_shape kind_shapes[KIND_LIMIT] = {KINDS(ROW)};

typedef char no_kind_has_too_many_fields
    [sizeof(((struct event *)0)->as) == EVENT_FIELDS * sizeof(uint64_t) ? 1 : -1];
