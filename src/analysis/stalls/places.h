/* What a stack says about a wait, going by the names of its functions. */
#ifndef STINT_ANALYSIS_STALLS_PLACES_H
#define STINT_ANALYSIS_STALLS_PLACES_H

#include "trace/catalog.h"

enum place {
    PLACE_UNKNOWN,
    PLACE_OTHER,  /* outside the kernel, so it may be anything */
    PLACE_KERNEL, /* in the kernel, and none of the following */
    PLACE_TIMER,  /* sleeping for a time of its choice */
    PLACE_FUTEX,  /* waiting for another thread, which may be for work or for a lock */
    PLACE_IDLE,   /* waiting for work */
    PLACE_LOCK,
    PLACE_FAULT,
};

/* A spot is where a thread waits: a stack's id or, above those, a wait channel, which is the one
 * kernel function that /proc names. */
struct places {
    const struct catalog *catalog;
    uint32_t stack_count;
    uint8_t *mechanics; /* by string: 1 plus whether that function only waits, or 0 until asked */
    GByteArray *of_spot;
    GArray *haunts;      /* uint32_t for each spot */
    GPtrArray *channels; /* their names */
    GHashTable *spot_of_channel;
};

void places_init(struct places *places, const struct catalog *catalog);
void places_free(struct places *places);

static inline enum place place_of(const struct places *places, uint32_t spot)
{
    return places->of_spot->data[spot];
}

/* The low bits of a haunt are its place. */
#define HAUNT_PLACE_BITS 4
#define HAUNT_PLACE(haunt) ((enum place)((haunt) & ((1 << HAUNT_PLACE_BITS) - 1)))

/* A number that is the same for spots that are the same kind of wait, however each was seen; 0 for
 * one that does not tell. */
static inline uint32_t haunt_of(const struct places *places, uint32_t spot)
{
    return g_array_index(places->haunts, uint32_t, spot);
}

/* The spot of a wait channel, which is added if it is new. */
uint32_t places_channel(struct places *places, const char *name);

/* The innermost kernel function of a spot that is not just the mechanics of waiting, or NULL. */
const char *places_kernel_function(const struct places *places, uint32_t spot);

/* The innermost frame outside the kernel and the system's libraries, or else the innermost outside
 * the kernel. NULL if there is none. */
const struct frame *places_program_frame(const struct places *places, uint32_t stack);

/* Whether this is a kernel thread that handles interrupts. */
bool thread_handles_irqs(const struct thread *thread);

#endif
