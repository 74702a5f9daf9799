#include "cli/heap_json.h"

#include "analysis/functions.h"
#include "cli/stacks_json.h"
#include "text/escape.h"

/* The figures of a struct heap_site. */
static const struct measure {
    const char *key;
    size_t offset;
} measures[] = {
    {"allocations", offsetof(struct heap_site, allocations)},
    {"allocated_bytes", offsetof(struct heap_site, allocated_bytes)},
    {"short_lived", offsetof(struct heap_site, short_lived)},
    {"growth_bytes_per_s", offsetof(struct heap_site, growth_bytes_per_s)},
    {"unfreed_blocks", offsetof(struct heap_site, unfreed_blocks)},
    {"peak_bytes", offsetof(struct heap_site, peak_bytes)},
    {"unfreed_bytes", offsetof(struct heap_site, unfreed_bytes)},
};

static uint64_t *figure_of(const struct heap_site *site, const struct measure *measure)
{
    return (uint64_t *)((char *)site + measure->offset);
}

static gint larger_first(gconstpointer one, gconstpointer other, gpointer measure)
{
    uint64_t a = *figure_of(*(void *const *)one, measure);
    uint64_t b = *figure_of(*(void *const *)other, measure);
    return (a < b) - (a > b);
}

/* A program may carry its own copy of operator new. */
static uint32_t own_code_in(const struct catalog *catalog, uint32_t stack)
{
    while (catalog_stack(catalog, stack)->caller &&
           g_str_has_prefix(function_name(catalog, catalog_leaf(catalog, stack)), "operator new"))
        stack = catalog_stack(catalog, stack)->caller;
    return site_of_stack(catalog, stack);
}

/* A stack of the innermost frames, each standing for its whole line. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` is a few */
static uint32_t inner_lines(struct catalog *catalog, uint32_t stack, unsigned depth)
{
    if (!stack || !depth)
        return 0;
    struct frame line = *catalog_leaf(catalog, stack);
    line.offset = 0;
    uint32_t callers = inner_lines(catalog, catalog_stack(catalog, stack)->caller, depth - 1);
    return catalog_add_stack(catalog, callers, catalog_add_frame(catalog, &line));
}

/* One call of strdup() or push_back() can allocate in several places inside the library. */
static GPtrArray *merge_by_own_code(struct catalog *catalog, const struct heap *heap,
                                    unsigned depth)
{
    GPtrArray *merged = g_ptr_array_new_with_free_func(g_free);
    struct idmap by_stack = {0};
    for (guint i = 0; i < heap->sites->len; i++) {
        const struct heap_site *site = heap->sites->pdata[i];
        uint32_t stack = own_code_in(catalog, site->stack);
        if (depth)
            stack = inner_lines(catalog, stack, depth);
        struct heap_site *sum = idmap_get(&by_stack, stack);
        if (!sum) {
            sum = g_new0(struct heap_site, 1);
            sum->stack = stack;
            idmap_put(&by_stack, stack, sum);
            g_ptr_array_add(merged, sum);
        }
        for (size_t m = 0; m < COUNT_OF(measures); m++)
            *figure_of(sum, &measures[m]) += *figure_of(site, &measures[m]);
    }
    idmap_free(&by_stack, NULL);
    return merged;
}

static json_t *site_row(const struct catalog *catalog, const struct heap_site *site,
                        struct idmap *texts)
{
    const struct frame *frame = catalog_leaf(catalog, site->stack);
    json_t *row = json_pack("{so so so}", "function", json_text(function_name(catalog, frame)),
                            "module", json_text(function_module(catalog, frame)), "site",
                            site_json(catalog, site->stack));
    for (size_t m = 0; m < COUNT_OF(measures); m++)
        json_put_number(row, measures[m].key, *figure_of(site, &measures[m]));
    json_object_set_new(row, "stack", stack_json_sharing(catalog, site->stack, texts));
    return row;
}

/* The sorts are stable, so the order is by the last measure, then by the one before. */
static json_t *site_rows(struct catalog *catalog, const struct heap *heap, unsigned depth,
                         size_t most)
{
    g_autoptr(GPtrArray) sites = merge_by_own_code(catalog, heap, depth);
    g_autoptr(GHashTable) leading = g_hash_table_new(NULL, NULL);
    for (size_t m = 0; m < COUNT_OF(measures); m++) {
        g_ptr_array_sort_with_data(sites, larger_first, (gpointer)&measures[m]);
        for (guint i = 0; i < sites->len && i < most; i++)
            g_hash_table_add(leading, sites->pdata[i]);
    }
    json_t *rows = json_array();
    struct idmap texts = {0};
    for (guint i = 0; i < sites->len; i++)
        if (!most || g_hash_table_contains(leading, sites->pdata[i]))
            json_array_append_new(rows, site_row(catalog, sites->pdata[i], &texts));
    idmap_free(&texts, NULL);
    return rows;
}

static json_t *finding_row(const struct catalog *catalog, const struct heap_finding *finding)
{
    static const char *const allocators[] = {"malloc", "new", "new[]"};
    static const char *const freers[] = {"free", "delete", "delete[]"};
    bool has_block = finding->fault != HEAP_INVALID_FREE;
    g_autofree char *address = g_strdup_printf("0x%" G_GINT64_MODIFIER "x", finding->address);
    json_t *row = json_pack("{ss so ss ss ss?}", "kind", heap_fault_name(finding->fault), "thread",
                            thread_json(finding->thread), "address", address, "freed_by",
                            freers[finding->freed_by], "allocated_by",
                            has_block ? allocators[finding->allocated_by] : NULL);
    json_put_number(row, "count", finding->count);
    json_put_number(row, "time_ns", finding->time_ns);
    json_put_number_if(row, "size", finding->size, has_block);
    json_object_set_new(row, "stack", stack_json(catalog, finding->stack));
    json_object_set_new(row, "allocated_at", stack_json(catalog, finding->allocated_at));
    json_object_set_new(row, "first_freed_at", stack_json(catalog, finding->freed_at));
    return row;
}

static json_t *notices_for(unsigned doubts)
{
    static const char *const texts[] = {
        "the program has its own malloc(), so what it allocates with that is not seen",
        "the program has its own operator new, so only what that takes from malloc() is seen",
        ("heap events were lost, so blocks from before the last gap are not counted as unfreed, "
         "the peak is a lower bound, and bad frees were not looked for"),
        "the trace begins after the program did, so earlier blocks are not counted",
    };
    json_t *notices = json_array();
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (doubts >> i & 1)
            json_array_append_new(notices, json_string(texts[i]));
    return notices;
}

json_t *heap_json(const struct reading *reading, const struct heap *heap, unsigned depth,
                  size_t most)
{
    const struct selection *selection = &reading->selection;
    json_t *result = json_object(), *timeline = json_array(), *findings = json_array();
    json_put_number(result, "peak_bytes", heap->peak_bytes);
    json_put_number_if(result, "peak_time_ns", heap->peak_ns, heap->peak_bytes);
    json_put_number(result, "allocations", heap->allocations);
    json_put_number(result, "allocated_bytes", heap->allocated_bytes);
    json_put_number(result, "frees", heap->frees);
    json_put_number(result, "unfreed_blocks", heap->unfreed_blocks);
    json_put_number(result, "unfreed_bytes", heap->unfreed_bytes);
    json_put_number(result, "lost", reading->pass.lost);
    json_object_set_new(result, "notices", notices_for(heap->doubts));
    uint64_t part_ns = (selection->end_ns - selection->begin_ns) / HEAP_TIMELINE_PARTS;
    for (unsigned i = 0; i < HEAP_TIMELINE_PARTS; i++) {
        json_t *part = json_object();
        json_put_number(part, "time_ns", selection->begin_ns + i * part_ns);
        json_put_number(part, "bytes", heap->timeline[i]);
        json_array_append_new(timeline, part);
    }
    json_object_set_new(result, "timeline", timeline);
    json_object_set_new(result, "sites", site_rows(selection->catalog, heap, depth, most));
    for (guint i = 0; i < heap->findings->len; i++)
        json_array_append_new(findings, finding_row(selection->catalog, heap->findings->pdata[i]));
    json_object_set_new(result, "findings", findings);
    return result;
}
