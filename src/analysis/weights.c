#include "analysis/weights.h"

#include "analysis/cache.h"
#include "analysis/calls.h"
#include "analysis/heap.h"
#include "analysis/slices.h"

static struct weights collect_profile(struct pass *pass, enum profile_kind kind, const char *name)
{
    struct profile *profile = profile_new(pass, kind);
    pass_run(pass);
    bool is_time = profile->counter == COUNTER_TIME;
    struct weights weights = {
        .entries = g_array_ref(profile->entries),
        .count_name = "samples",
        .weight_name = is_time ? name : counter_name(profile->counter),
        .weight_unit = is_time ? "nanoseconds" : "count",
        .sampled = kind == PROFILE_CPU,
    };
    profile_free(profile);
    return weights;
}

static struct weights collect_cpu(struct pass *pass)
{
    return collect_profile(pass, PROFILE_CPU, "cpu");
}

static struct weights collect_wall(struct pass *pass)
{
    return collect_profile(pass, PROFILE_WALL, "wall");
}

struct contention {
    const struct selection *selection;
    GArray *entries;
    struct idmap places; /* thread and stack to an entry's index plus one */
};

static void add_wait(void *self, const struct slice *slice)
{
    struct contention *contention = self;
    uint64_t key = (uint64_t)slice->thread->index << 32 | slice->stack;
    if (!slice_is_contention(slice, contention->selection))
        return;
    guint place = GPOINTER_TO_UINT(idmap_get(&contention->places, key));
    if (!place) {
        struct profile_entry entry = {slice->thread, slice->stack, {0, 0}};
        place = g_array_append_val(contention->entries, entry)->len;
        idmap_put(&contention->places, key, GUINT_TO_POINTER(place));
    }
    cost_add(&g_array_index(contention->entries, struct profile_entry, place - 1).cost,
             (struct cost){1, slice->end_ns - slice->begin_ns});
}

static struct weights collect_contention(struct pass *pass)
{
    struct contention contention = {
        pass->selection, g_array_new(false, false, sizeof(struct profile_entry)), {0}};
    struct slices *slices = slices_new(pass, (struct slice_observer){&contention, NULL, add_wait});
    pass_run(pass);
    slices_free(slices);
    idmap_free(&contention.places, NULL);
    return (struct weights){contention.entries, "contentions", "delay", "nanoseconds"};
}

const struct weights_type weights_types[] = {
    {"cpu", EVENTS_STACKS, collect_cpu},
    {"wall", EVENTS_STACKS, collect_wall},
    {"contention", EVENTS_WAITS, collect_contention},
    {"calls", EVENTS_CALLS, calls_weights},
    {"cache", EVENTS_CACHE, cache_weights},
    {"heap", EVENTS_HEAP, heap_allocated_weights},
    {"heap-peak", EVENTS_HEAP, heap_peak_weights},
    {"heap-unfreed", EVENTS_HEAP, heap_unfreed_weights},
    {0},
};
