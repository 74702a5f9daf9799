/* The calls that no thread is in, by their stack pointers. Most that longjmp() has left never go
 * on, so this is a cache, and a call that has fallen out of it is merely not timed any further. */
#include "preload/calls/calls.h"

#define PLACE_BITS (sizeof(uintptr_t) == 8 ? 16 : 13)
/* All calls in so much of a stack have the same few places to choose from. */
#define STRETCH_BYTES ((uintptr_t)128)
#define WAYS 16

enum place_state {
    PLACE_EMPTY,
    PLACE_FULL,
    PLACE_IN_USE,
};

struct place {
    uint32_t state;
    struct parked_call parked;
};

static struct place *places;
bool parked_any_unseen;

static struct place *places_for(uintptr_t sp)
{
    return &places[(uint32_t)(sp / STRETCH_BYTES) * 0x9e3779b1U >> (32 - PLACE_BITS)];
}

/* Two patched calls with one stack pointer are both alive only if one has jumped to the other. */
static bool replaces(const struct call *call, const struct call *old)
{
    return old->sp == call->sp && old->function == call->function &&
           (call->function || old->returns_to == call->returns_to);
}

void parked_add(const struct parked_call *parked)
{
    static uint32_t turn;
    if (!memory_take_once(&places, ((1U << PLACE_BITS) + WAYS) * sizeof *places))
        return;
    if (parked->may_resume_unseen)
        SHARED(parked_any_unseen) = true;
    struct place *ways = places_for(parked->call.sp), *chosen = NULL;
    for (struct place *place = ways; place < ways + WAYS; place++) {
        uint32_t state = SHARED(place->state);
        if (state == PLACE_FULL && replaces(&parked->call, &place->parked.call)) {
            chosen = place;
            break;
        }
        chosen = !chosen && state == PLACE_EMPTY ? place : chosen;
    }
    chosen = chosen ? chosen : &ways[++SHARED(turn) % WAYS];
    uint32_t state = SHARED(chosen->state);
    if (state != PLACE_IN_USE && shared_replace(&chosen->state, state, PLACE_IN_USE)) {
        chosen->parked = *parked;
        shared_publish(&chosen->state, PLACE_FULL);
    }
}

bool parked_take(uintptr_t low_sp, uintptr_t high_sp,
                 bool (*fits)(const struct parked_call *parked, const struct call *wanted),
                 const struct call *wanted, struct parked_call *found)
{
    for (uintptr_t sp = low_sp & -STRETCH_BYTES; SHARED(places) && sp <= high_sp;
         sp += STRETCH_BYTES) {
        struct place *ways = places_for(sp), *lowest = NULL;
        for (struct place *place = ways; place < ways + WAYS; place++) {
            const uintptr_t own_sp = SHARED(place->parked.call.sp);
            if (own_sp - sp < STRETCH_BYTES && own_sp >= low_sp && own_sp <= high_sp &&
                shared_read(&place->state) == PLACE_FULL && fits(&place->parked, wanted) &&
                (!lowest || own_sp < lowest->parked.call.sp ||
                 (place->parked.outer_sp == own_sp &&
                  place->parked.outer_function == lowest->parked.call.function)))
                lowest = place;
        }
        if (lowest && shared_replace(&lowest->state, PLACE_FULL, PLACE_IN_USE)) {
            *found = lowest->parked;
            bool is_same = found->call.sp - sp < STRETCH_BYTES;
            shared_publish(&lowest->state,
                           is_same && found->call.function ? PLACE_EMPTY : PLACE_FULL);
            return is_same;
        }
    }
    return false;
}
