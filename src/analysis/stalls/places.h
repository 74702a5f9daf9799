/* What a stack says about a wait, going by the names of its functions. */
#ifndef STINT_ANALYSIS_STALLS_PLACES_H
#define STINT_ANALYSIS_STALLS_PLACES_H

#include "trace/catalog.h"

enum place_kind {
    PLACE_UNKNOWN,
    PLACE_OTHER,  /* outside the kernel, so it may be anything */
    PLACE_KERNEL, /* in the kernel, and none of the following */
    PLACE_TIMER,  /* sleeping for a time of its choice */
    PLACE_FUTEX,  /* waiting for another thread, which may be for work or for a lock */
    PLACE_IDLE,   /* waiting for work */
    PLACE_LOCK,
    PLACE_FAULT,
};

/* A place_id is where a thread waits: a stack's id or, above those, a wait channel, which is the
 * one kernel function that /proc names. */
struct places {
    const struct catalog *catalog;
    uint32_t stack_count;
    uint8_t *mechanics; /* by string: 1 plus whether that function only waits, or 0 until asked */
    GByteArray *kinds;
    GArray *place_keys;  /* uint32_t for each place_id */
    GPtrArray *channels; /* their names */
    GHashTable *id_of_channel;
};

void places_init(struct places *places, const struct catalog *catalog);
void places_free(struct places *places);

static inline enum place_kind place_kind_of(const struct places *places, uint32_t place_id)
{
    return places->kinds->data[place_id];
}

/* The low bits of a place_key are its place. */
#define PLACE_KEY_KIND_BITS 4
#define PLACE_KEY_KIND(place_key) \
    ((enum place_kind)((place_key) & ((1 << PLACE_KEY_KIND_BITS) - 1)))

/* A number that is the same for spots that are the same kind of wait, however each was seen; 0 for
 * one that does not tell. */
static inline uint32_t place_key_of(const struct places *places, uint32_t place_id)
{
    return g_array_index(places->place_keys, uint32_t, place_id);
}

/* The place_id of a wait channel, which is added if it is new. */
uint32_t places_channel(struct places *places, const char *name);

/* The innermost kernel function of a place_id that is not just the mechanics of waiting, or NULL.
 */
const char *places_kernel_function(const struct places *places, uint32_t place_id);

/* The innermost frame outside the kernel and the system's libraries, or else the innermost outside
 * the kernel. NULL if there is none. */
const struct frame *places_program_frame(const struct places *places, uint32_t stack);

/* Whether this is a kernel thread that handles interrupts. */
bool thread_handles_irqs(const struct thread *thread);

#endif
