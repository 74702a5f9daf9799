/* What the parts of the probe share: probe.c and probe_stacks.c fill the ring, and probe_send.c
 * drains it. */
#ifndef STINT_PROBE_STATE_H
#define STINT_PROBE_STATE_H

#include "format/probe_notes.h"
#include "stint_probe.h"
#include "stint_probe_port.h"

/* The fields of PROBE_BATCH, in order. */
struct probe_batch {
    uint32_t sent; /* notes that the ring no longer holds */
    uint32_t ticks, ticks_high;
    uint32_t task;           /* runs at note number `sent` */
    uint32_t code, code_crc; /* of a block of code, by which the host knows the build */
    uint32_t shed_irqs, shed_samples;
};

struct probe_state {
    struct probe_shared shared;
    uint32_t (*clock)(void);
    void (*write)(const uint8_t *bytes, size_t size);
    uint32_t clock_mask, clock_reading;
    /* Once the ring has been full, all notes are dropped until it is empty: one gap costs less
     * knowledge than many. */
    uint32_t dropped;
    uint32_t shed_levels; /* a bit for each open interrupt, innermost lowest */
    uint32_t random;
    struct probe_batch batch; /* the next to be sent */

    /* The sender's alone. */
    uint32_t announced_ticks;
    uint16_t next_to_describe; /* plus one; 0 when there is none */
    uint8_t sequence;
};

extern struct probe_state stint_probe;

static inline __attribute__((always_inline)) uint32_t probe_records(uint32_t classes)
{
    return stint_probe.shared.settings.classes & classes;
}

static inline __attribute__((always_inline)) uint32_t probe_address(const void *pointer)
{
    return (uint32_t)(uintptr_t)pointer;
}

static inline __attribute__((always_inline)) struct note *probe_note_at(uint32_t number)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    struct note *ring = (struct note *)(uintptr_t)stint_probe.shared.ring;
    return &ring[number & (stint_probe.shared.capacity - 1)];
}

/* How many more notes the ring takes, if there is a write function. */
static inline __attribute__((always_inline)) uint32_t probe_room(void)
{
    return stint_probe.shared.capacity - (stint_probe.shared.made - stint_probe.batch.sent);
}

/* Adds a note at the clock's last reading. Interrupts must be off, and there must be room. */
static inline __attribute__((always_inline)) void probe_put(uint32_t head, uint32_t a, uint32_t b)
{
    struct probe_shared *shared = &stint_probe.shared;
    uint32_t made = shared->made;
    struct note *note = probe_note_at(made);
    note->ticks = shared->ticks;
    note->head = head | shared->ticks_high << 16;
    note->a = a;
    note->b = b;
    /* A debug stub may stop us anywhere, and must not see the count before the note. */
    __asm__ volatile("" ::: "memory");
    shared->made = made + 1;
}

/* Reads the clock into `shared`. Interrupts must be off. */
void stint_probe_read_clock(void);

/* A note's type, and the STINT_PROBE_ class that it is recorded with, in a constant small enough
 * for one instruction. */
#define NOTE_CLASS_SHIFT 5
#define NOTE_OF(class, type) ((uint32_t)__builtin_ctz(class) << NOTE_CLASS_SHIFT | (type))
/* Switches are noted whatever the classes, since they say whose the other notes are. */
#define NOTE_ALWAYS(type) NOTE_OF(STINT_PROBE_SWITCHES, type)

/* Adds a note if its class is being recorded; `what` is from NOTE_OF(). The arguments are in the
 * order in which most callers have them. Returns 1 if there was no room for it, else 0. */
uint32_t stint_probe_note(uint32_t a, uint32_t small, uint32_t b, uint32_t what);

#if STINT_PROBE_STACK_WORDS
/* Sends the caller's stack for the note that follows, if one of `classes` is being recorded and the
 * link keeps up. Interrupts must be off until that note is made. */
void stint_probe_here(uint32_t classes);
/* Has every stack sent anew, for a host that may have missed something. */
void stint_probe_forget_stacks(void);
#else
#define stint_probe_here(classes) ((void)0)
#define stint_probe_forget_stacks() ((void)0)
#endif

#if STINT_PROBE_RTT
/* Whether a chunk can be written now. If not, its notes wait in the ring, which sheds by rank. */
int stint_rtt_has_room(void);
#else
#define stint_rtt_has_room() 1
#endif

#endif
