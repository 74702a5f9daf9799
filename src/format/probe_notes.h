/* Notes: the firmware probe's events, as they lie in its ring and as they are packed for the wire.
 *
 * A packed note starts with one byte:
 *
 *   0bsttttt   type t; then the ticks since the note before, `a`, and `b` and `small` if flagged
 *   1cnnnnnn   a sample, n << sample_shift ticks later (63: a varint n follows); then its PC, and
 *              its caller if flagged
 *
 * All are varints. An address is its zigzagged distance from the last of its sort.
 *
 * Stacks travel through a table that both sides keep. The word at an address has the slot
 * NOTE_SLOT(), and the probe sends a slot only when it is to hold something else. A word
 * that is of no use to an unwinder counts as 0. */
#ifndef STINT_FORMAT_PROBE_NOTES_H
#define STINT_FORMAT_PROBE_NOTES_H

#include "format/event.h"
#include "format/varint.h"

/* The number's range says what `a` is. Unless a task is named, a note is about the running one. */
enum note_type {
    NOTE_IRQ_EXIT, /* of the innermost interrupt */
    NOTE_SPAN_END,

    NOTE_FIRST_WITH_NUMBER,
    NOTE_IRQ_ENTER = NOTE_FIRST_WITH_NUMBER,
    NOTE_TEXT, /* a: piece `small` of the next note's name, four bytes from the lowest up */
    NOTE_WIDE, /* a: the high half of the next note's `b`, unless that note says otherwise */
    NOTE_HERE, /* a: the probe's own PC, from which the stack leads to the next note's cause */
    /* The stack of every sample and NOTE_HERE from now on. a: NOTE_MOVE() of its pointer, in words;
     * b: NOTE_SHAPE(); small: enum note_stack_end, above the stack's turn. */
    NOTE_STACK,
    NOTE_STACK_DATA, /* as NOTE_STACK_CODE, but `a` is the NOTE_MOVE() from that pointer */

    NOTE_FIRST_WITH_DATA = 8,
    NOTE_SWITCH = NOTE_FIRST_WITH_DATA, /* a: next task; small: its priority; b: NOTE_LEAVING() */
    NOTE_READY,                         /* a: task; small: priority; b: from an interrupt */
    NOTE_TASK,                          /* a: task; small: priority; has a name */
    NOTE_TASK_START,                    /* a: task */
    NOTE_TASK_EXIT,                     /* a: task */
    NOTE_WAIT,    /* a: lock; b: holder; small: enum note_lock; may have a name, and as
                     NOTE_WIDE where the holder took it. It lasts until the task runs again */
    NOTE_ACQUIRE, /* a: lock; small: enum note_lock */
    NOTE_RELEASE, /* likewise */

    NOTE_FIRST_WITH_CODE = 16,
    NOTE_SAMPLE = NOTE_FIRST_WITH_CODE, /* a: PC; b: the link register, or 0 */
    NOTE_CALL_ENTER,                    /* a: function */
    NOTE_CALL_EXIT,                     /* a: function */
    NOTE_SPAN_BEGIN,                    /* a: string constant; b: zigzagged deadline_ns */
    NOTE_MARK,                          /* a: string constant */
    NOTE_COUNTER,                       /* a: string constant; b: zigzagged value */
    NOTE_IRQ_HANDLER,                   /* a: function; b: the interrupt's number */
    NOTE_STACK_CODE, /* a: a slot's word; b: the slot + size * the slots before it that become 0 */

    NOTE_FIRST_WITH_MORE_DATA = 24,
    /* b: the table's size. It is emptied, and the stack is one of no words at address 0. */
    NOTE_STACK_TABLE = NOTE_FIRST_WITH_MORE_DATA,
    NOTE_STACK_USE, /* a: task; b: the most bytes that it has used; NOTE_WIDE has the size */
    NOTE_ALLOC,     /* a: block; b: size */
    NOTE_FREE,      /* a: block */
};

#define NOTE_HAS_DATA(type) ((type)&NOTE_FIRST_WITH_DATA)

/* A zigzagged difference. */
#define NOTE_MOVE(difference) ((uint32_t)(difference) << 1 ^ (0U - ((uint32_t)(difference) >> 31)))

/* How many words of the stack are in the table; and at which of them, counted from 1, the frame
 * pointer points, or 0. */
#define NOTE_SHAPE_BITS 12
#define NOTE_SHAPE(words, frame) ((words) | (frame) << NOTE_SHAPE_BITS)
#define NOTE_STACK_TABLE_MOST 2048U

/* A stack's words lie in the table in order, turned round it by so many sixty-fourths. */
#define NOTE_TURN_BITS 6
#define NOTE_SLOT(address, turn, size) \
    (((address) / 4 + (turn) * ((size) >> NOTE_TURN_BITS)) % (size))

/* From here up, a Cortex-M's link register says that a handler returns. */
#define NOTE_FIRST_EXCEPTION_RETURN 0xffffff80U

enum note_stack_end {
    NOTE_STACK_WHOLE,
    NOTE_STACK_TOO_DEEP, /* for the table */
    NOTE_STACK_SHED,
};

#define NOTE_LEAVING(priority, still_ready) ((uint32_t)(priority) << 1 | (still_ready))

enum note_lock {
    NOTE_MUTEX,
    NOTE_INHERITING_MUTEX,
    NOTE_SEMAPHORE,
};

#define NOTE_IDLE_TASK 0U
#define NOTE_UNKNOWN_TASK 0xffffffffU
#define NOTE_NAME_PIECES 8

struct note {
    uint32_t ticks;
    uint32_t head; /* from the lowest bits up: 8 of type, 8 of `small`, 16 more of ticks */
    uint32_t a, b;
};

/* The fields of PROBE_HELLO, in order. */
struct probe_settings {
    uint32_t clock_hz, sample_hz, classes, policy, idle_task, state;
};

/* Beside enum event_class in `classes`. */
enum {
    PROBE_STARTED = 1 << 15,
    PROBE_KEEPS_RING = 1 << 14, /* it has no write function */
};

/* What the host reads of the variable stint_probe through a debug stub: all 32-bit words. */
struct probe_shared {
    struct probe_settings settings;
    uint32_t ring;     /* its address */
    uint32_t capacity; /* a power of two; note n lies at n % capacity */
    uint32_t made;     /* notes so far */
    uint32_t ticks, ticks_high;
    uint32_t task;
};

#define PROBE_CHECK_SIZE 32U

enum {
    NOTE_TYPE_MASK = 0x1f,
    NOTE_HAS_SMALL = 0x20,
    NOTE_HAS_B = 0x40,
    NOTE_IS_SAMPLE = 0x80,
    NOTE_LONG_STEP = 0x3f,
    NOTE_PACKED_MOST = 1 + 5 + 5 + 5 + 1,
};

/* The context of packing. A batch starts with `data` at its task and both others at its code. Its
 * notes all have the same high half of their ticks. */
struct note_packer {
    uint32_t ticks;
    uint32_t data, code, caller;
    unsigned sample_shift;
};

/* The high half of a note's ticks, given that of a later moment. */
static inline uint32_t note_ticks_high(const struct note *note, uint32_t later_high)
{
    return later_high - (uint16_t)(later_high - (note->head >> 16));
}

static inline uint64_t probe_batch_ticks(const struct event *batch)
{
    return batch->as.probe_batch.ticks_high << 32 | (uint32_t)batch->as.probe_batch.ticks;
}

/* Samples are timed to a sixteenth of their period or better, which fits their first byte. */
static inline unsigned note_sample_shift(const struct probe_settings *settings)
{
    unsigned shift = 0;
    while (settings->clock_hz >> 5 >> shift > settings->sample_hz)
        shift++;
    return shift;
}

/* varint_put() in 32 bits and out of line, to keep the probe small. */
uint8_t *note_put_number(uint8_t *out, uint32_t value);

/* Writes at most NOTE_PACKED_MOST bytes, and returns their end. */
uint8_t *note_pack(struct note_packer *packer, const struct note *note, uint8_t *out);

#endif
