#include "analysis/heap_sums.h"

#include "base/clock.h"

G_STATIC_ASSERT(HEAP_STEPS % HEAP_GROWTH_PARTS == 0);

void heap_sums_init(struct heap_sums *sums, struct heap *heap, uint64_t begin_ns, uint64_t end_ns)
{
    *sums = (struct heap_sums){.heap = heap, .begin_ns = begin_ns, .end_ns = MAX(begin_ns, end_ns)};
    sums->next_part_ns = begin_ns;
}

struct site_sums *heap_sums_site(struct heap_sums *sums, uint32_t stack)
{
    struct site_sums *site = idmap_get(&sums->sites, stack);
    if (!site) {
        site = g_new0(struct site_sums, 1);
        site->site.stack = stack;
        idmap_put(&sums->sites, stack, site);
        g_ptr_array_add(sums->heap->sites, site);
    }
    return site;
}

static void note_size(struct heap_sums *sums)
{
    struct heap *heap = sums->heap;
    if (!sums->is_in_range)
        return;
    heap->timeline[sums->timeline_part] =
        MAX(heap->timeline[sums->timeline_part], sums->held_bytes);
    if (sums->held_bytes > heap->peak_bytes) {
        heap->peak_bytes = sums->held_bytes;
        heap->peak_ns = sums->now_ns;
        sums->peak_number++;
    }
}

void heap_sums_advance(struct heap_sums *sums, uint64_t time_ns)
{
    if (time_ns >= sums->next_part_ns) {
        uint64_t step_ns = (sums->end_ns - sums->begin_ns) / HEAP_STEPS + 1;
        unsigned step = (unsigned)MIN((time_ns - sums->begin_ns) / step_ns, HEAP_STEPS - 1);
        sums->next_part_ns = sums->begin_ns + (step + 1) * step_ns;
        sums->growth_part = step / (HEAP_STEPS / HEAP_GROWTH_PARTS);
        sums->now_ns = MAX(sums->now_ns, sums->begin_ns);
        sums->is_in_range = true;
        note_size(sums);
        while (sums->timeline_part < step / (HEAP_STEPS / HEAP_TIMELINE_PARTS)) {
            sums->timeline_part++;
            note_size(sums);
        }
    }
    sums->now_ns = time_ns;
}

static void settle(const struct heap_sums *sums, struct site_sums *site)
{
    if (site->peak_number != sums->peak_number) {
        site->peak_number = sums->peak_number;
        site->site.peak_bytes = site->held_bytes;
    }
    while (site->part < sums->growth_part)
        site->least_bytes[++site->part] = site->held_bytes;
}

/* `bytes` may be a negative number, wrapped. */
static void hold(struct heap_sums *sums, struct site_sums *site, uint64_t bytes)
{
    settle(sums, site);
    site->held_bytes += bytes;
    site->least_bytes[site->part] = MIN(site->least_bytes[site->part], site->held_bytes);
    sums->held_bytes += bytes;
    note_size(sums);
}

void heap_sums_change(struct heap_sums *sums, struct heap_block block, unsigned effects)
{
    struct heap *heap = sums->heap;
    struct site_sums *sums_of = g_array_index(heap->origins, struct heap_origin, block.origin).site;
    if (block.time_ns < sums->begin_ns)
        effects &= HEAP_HOLDS | HEAP_LETS_GO;
    if (!sums_of || !effects)
        return;
    struct heap_site *site = &sums_of->site;
    if (effects & (HEAP_HOLDS | HEAP_LETS_GO))
        hold(sums, sums_of, effects & HEAP_HOLDS ? block.size : -block.size);
    if (effects & HEAP_ALLOCATES) {
        site->allocations++;
        site->allocated_bytes += block.size;
    }
    if (effects & (HEAP_ADDS_UNFREED | HEAP_DROPS_UNFREED)) {
        uint64_t sign = effects & HEAP_ADDS_UNFREED ? 1 : UINT64_MAX;
        site->unfreed_blocks += sign;
        site->unfreed_bytes += sign * block.size;
    }
    site->short_lived += (effects & HEAP_ENDS_SHORT_LIFE) != 0;
    if (heap->on_change)
        heap->on_change(heap->context, sums->now_ns, block, effects);
}

void heap_sums_reach(struct heap_sums *sums, struct heap_block block)
{
    struct heap *heap = sums->heap;
    struct site_sums *site = g_array_index(heap->origins, struct heap_origin, block.origin).site;
    enum block_reach reach = heap_block_reach(heap, block, sums->begin_ns);
    if (reach == REACH_UNKNOWN)
        return;
    struct heap_amount *amounts[] = {&site->site.at_exit[reach], &heap->at_exit[reach]};
    for (size_t i = 0; i < G_N_ELEMENTS(amounts); i++) {
        amounts[i]->blocks++;
        amounts[i]->bytes += block.size;
    }
}

/* Buffers that come and go leave the least alone, and a cache that has filled stops raising it. */
static uint64_t growth_of(const struct heap_sums *sums, const struct site_sums *site)
{
    const uint64_t *least = site->least_bytes;
    unsigned rises = 0;
    for (unsigned part = 2; part < HEAP_GROWTH_PARTS; part++) {
        if (least[part] < least[part - 1])
            return 0;
        rises += least[part] > least[part - 1];
    }
    if (rises < HEAP_LEAST_RISES || least[HEAP_GROWTH_PARTS - 1] == least[HEAP_GROWTH_PARTS - 2])
        return 0;
    double part_s = (double)(sums->end_ns - sums->begin_ns + 1) / NS_PER_S / HEAP_GROWTH_PARTS;
    double rate =
        (double)(least[HEAP_GROWTH_PARTS - 1] - least[1]) / ((HEAP_GROWTH_PARTS - 2) * part_s);
    return (uint64_t)CLAMP(rate, 1, (double)INT64_MAX / 2);
}

void heap_sums_finish(struct heap_sums *sums)
{
    struct heap *heap = sums->heap;
    heap_sums_advance(sums, sums->end_ns);
    for (guint i = 0; i < heap->sites->len; i++) {
        struct site_sums *site = heap->sites->pdata[i];
        settle(sums, site);
        site->site.growth_bytes_per_s = growth_of(sums, site);
        heap->allocations += site->site.allocations;
        heap->allocated_bytes += site->site.allocated_bytes;
        heap->unfreed_blocks += site->site.unfreed_blocks;
        heap->unfreed_bytes += site->site.unfreed_bytes;
    }
}

static struct weights collect(struct pass *pass, struct cost (*cost_of)(const struct heap_site *),
                              const char *count_name, const char *weight_name)
{
    struct heap *heap = heap_new(pass);
    pass_run(pass);
    GArray *entries = g_array_new(false, false, sizeof(struct profile_entry));
    for (guint i = 0; i < heap->sites->len; i++) {
        const struct heap_site *site = heap->sites->pdata[i];
        struct profile_entry entry = {NULL, site->stack, cost_of(site)};
        if (entry.cost.samples || entry.cost.weight)
            g_array_append_val(entries, entry);
    }
    heap_free(heap);
    return (struct weights){entries, count_name, weight_name, "bytes"};
}

static struct cost allocated(const struct heap_site *site)
{
    return (struct cost){site->allocations, site->allocated_bytes};
}

static struct cost at_peak(const struct heap_site *site)
{
    return (struct cost){site->peak_bytes > 0, site->peak_bytes};
}

static struct cost unfreed(const struct heap_site *site)
{
    return (struct cost){site->unfreed_blocks, site->unfreed_bytes};
}

struct weights heap_allocated_weights(struct pass *pass)
{
    return collect(pass, allocated, "alloc_objects", "alloc_space");
}

struct weights heap_peak_weights(struct pass *pass)
{
    return collect(pass, at_peak, "sites", "peak_space");
}

struct weights heap_unfreed_weights(struct pass *pass)
{
    return collect(pass, unfreed, "inuse_objects", "inuse_space");
}
