/* The places where threads wait, and what the names of their functions say about each. */
#ifndef STINT_ANALYSIS_STALLS_PLACES_H
#define STINT_ANALYSIS_STALLS_PLACES_H

#include "analysis/stalls.h"

struct wait_place {
    uint32_t stack;       /* or 0 */
    enum place_kind kind; /* the most telling that any of its functions has */
    bool has_time_limit;  /* as sem_timedwait() does, by its name */
    /* The innermost in the kernel that is not just the mechanics of waiting, or NULL. */
    const char *kernel_function;
    /* Numbers that are equal for equal places however each was seen, and 0 where unknown: of the
     * call outside the system's libraries, of that with its callers, and of the kernel's part. */
    uint32_t call_key, callers_key, kernel_key;
};

struct places {
    const struct catalog *catalog;
    GArray *all;      /* struct wait_place by id; 0 is the unknown place */
    struct idmap ids; /* by stack and channel */
    GPtrArray *channels;
    GHashTable *channel_ids;
    /* Each 1 more than the answer, or 0 until asked: by string, and by frame. */
    uint8_t *kinds, *mechanics, *owners;
};

void places_init(struct places *places, const struct catalog *catalog);
void places_free(struct places *places);

/* The number of a wait channel, which is the one kernel function that /proc names; 0 for one that
 * says nothing. */
uint32_t places_channel(struct places *places, const char *name);

/* The id of the place with this stack and channel, either of which may be 0. */
uint32_t places_find(struct places *places, uint32_t stack, uint32_t channel);

static inline const struct wait_place *place_at(const struct places *places, uint32_t id)
{
    return &g_array_index(places->all, struct wait_place, id);
}

/* The kind of any stack, such as a sample's. */
enum place_kind places_kind_of_stack(const struct places *places, uint32_t stack);

/* Whether this is a kernel thread that handles interrupts. */
bool thread_handles_irqs(const struct thread *thread);

#endif
