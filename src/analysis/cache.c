#include "analysis/cache.h"

#include "analysis/functions.h"
#include "analysis/heap.h"
#include "trace/sites.h"

struct summing {
    struct cache cache;
    const struct selection *selection;
    GPtrArray *places;     /* struct cache_code *, for each stack */
    struct idmap by_stack; /* the same */
    struct idmap blocks;   /* struct cache_data *, by the stack of an allocation */
    GHashTable *by_name;   /* the same, by place and name */
};

static void add_counts(struct cache_code *sum, const struct cache_code *more)
{
    for (int i = 0; i < CACHE_COUNTS; i++)
        sum->counts[i] += more->counts[i];
}

static void take_site(struct summing *summing, const struct event *event,
                      const struct thread *thread)
{
    const uint32_t stack = (uint32_t)event->as.cache_site.site;
    const bool writes = event->as.cache_site.is_write;
    struct cache_code *code = idmap_get(&summing->by_stack, stack);
    if (!code) {
        code = g_new0(struct cache_code, 1);
        code->stack = stack;
        idmap_put(&summing->by_stack, stack, code);
        g_ptr_array_add(summing->places, code);
    }
    code->counts[CACHE_READS + writes] += event->as.cache_site.accesses;
    code->counts[CACHE_READ_MISSES + writes] += event->as.cache_site.misses;
    code->counts[CACHE_LAST_READ_MISSES + writes] += event->as.cache_site.last_misses;
    code->counts[CACHE_FETCH_MISSES] += event->as.cache_site.fetch_misses;
    if (summing->cache.on_site)
        summing->cache.on_site(summing->cache.context, event, thread);
}

static struct cache_data *data_for(struct summing *summing, const struct event *event)
{
    const struct catalog *catalog = summing->selection->catalog;
    struct cache_data fresh = {
        (enum data_place)(event->as.cache_data.place % DATA_PLACES),
        g_strndup(event->size ? (const char *)event->data : "", event->size),
        heap_own_code_in(catalog, (uint32_t)event->as.cache_data.allocated_at)};
    g_autofree char *site = site_text(catalog, fresh.allocated_at);
    g_autofree char *key = g_strdup_printf("%d %s%s", fresh.place, fresh.variable, site);
    struct cache_data *data = g_hash_table_lookup(summing->by_name, key);
    if (data) {
        g_free(fresh.variable);
        return data;
    }
    data = g_memdup2(&fresh, sizeof fresh);
    g_hash_table_insert(summing->by_name, g_steal_pointer(&key), data);
    g_ptr_array_add(summing->cache.data, data);
    return data;
}

static void take_data(struct summing *summing, const struct event *event,
                      const struct thread *thread)
{
    const uint64_t stack = event->as.cache_data.allocated_at;
    struct cache_data *data = stack ? idmap_get(&summing->blocks, stack) : NULL;
    if (!data)
        data = data_for(summing, event);
    if (stack)
        idmap_put(&summing->blocks, stack, data);
    data->misses += event->as.cache_data.misses;
    data->last_misses += event->as.cache_data.last_misses;
    if (summing->cache.on_data)
        summing->cache.on_data(summing->cache.context, event, thread, data);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct summing *summing = self;
    if (event->kind == KIND_CACHE_SHAPE) {
        summing->cache.shapes[event->as.cache_shape.level % CACHE_LEVELS] = (struct cache_shape){
            (uint32_t)event->as.cache_shape.bytes, (uint32_t)event->as.cache_shape.ways,
            (uint32_t)event->as.cache_shape.line_bytes};
        summing->cache.origin = (enum cache_origin)MIN(event->as.cache_shape.origin, CACHE_GUESSED);
    } else if (selected && event->kind == KIND_CACHE_DATA) {
        take_data(summing, event, thread);
    } else if (selected && selection_has_stack(summing->selection, event->as.cache_site.site)) {
        take_site(summing, event, thread);
    }
}

static gint compare_numbers(uint64_t one, uint64_t other)
{
    return (one < other) - (one > other);
}

static gint code_missing_most_first(gconstpointer one, gconstpointer other)
{
    const struct cache_code *a = *(void *const *)one, *b = *(void *const *)other;
    const gint order =
        compare_numbers(cache_both(a, CACHE_READ_MISSES), cache_both(b, CACHE_READ_MISSES));
    return order ? order : compare_numbers(cache_both(a, CACHE_READS), cache_both(b, CACHE_READS));
}

static gint data_missing_most_first(gconstpointer one, gconstpointer other)
{
    const struct cache_data *a = *(void *const *)one, *b = *(void *const *)other;
    return compare_numbers(a->misses, b->misses);
}

/* What an inlined std::vector does counts for the line that uses it. */
static void group(const struct summing *summing, GPtrArray *sums, bool by_line)
{
    const struct catalog *catalog = summing->selection->catalog;
    g_autoptr(GHashTable) known =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    for (guint i = 0; i < summing->places->len; i++) {
        const struct cache_code *place = summing->places->pdata[i];
        const uint32_t stack = site_of_stack(catalog, place->stack);
        const struct frame *frame = catalog_leaf(catalog, stack);
        const uint64_t key[] = {function_key(frame),
                                by_line ? (uint64_t)frame->file << 32 | frame->line : 0};
        g_autoptr(GBytes) bytes = g_bytes_new(key, sizeof key);
        struct cache_code *sum = g_hash_table_lookup(known, bytes);
        if (!sum) {
            sum = g_new0(struct cache_code, 1);
            sum->stack = stack;
            g_hash_table_insert(known, g_bytes_ref(bytes), sum);
            g_ptr_array_add(sums, sum);
        }
        add_counts(sum, place);
    }
    g_ptr_array_sort(sums, code_missing_most_first);
}

static void end(void *self)
{
    struct summing *summing = self;
    for (guint i = 0; i < summing->places->len; i++)
        add_counts(&summing->cache.total, summing->places->pdata[i]);
    group(summing, summing->cache.functions, false);
    group(summing, summing->cache.lines, true);
    g_ptr_array_sort(summing->cache.data, data_missing_most_first);
}

static void free_data(void *data)
{
    g_free(((struct cache_data *)data)->variable);
    g_free(data);
}

struct cache *cache_new(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_CACHE_SHAPE, KIND_CACHE_SITE, KIND_CACHE_DATA, 0};
    struct summing *summing = g_new0(struct summing, 1);
    summing->selection = pass->selection;
    summing->cache.functions = g_ptr_array_new_with_free_func(g_free);
    summing->cache.lines = g_ptr_array_new_with_free_func(g_free);
    summing->cache.data = g_ptr_array_new_with_free_func(free_data);
    summing->places = g_ptr_array_new_with_free_func(g_free);
    summing->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (catalog_classes(pass->selection->catalog) & EVENTS_CACHE) {
        pass->from_start = true;
        pass_add(pass, (struct visitor){summing, kinds, take_event, NULL, NULL, end});
    }
    return &summing->cache;
}

void cache_free(struct cache *cache)
{
    struct summing *summing = (struct summing *)cache;
    g_ptr_array_unref(cache->functions);
    g_ptr_array_unref(cache->lines);
    g_ptr_array_unref(cache->data);
    g_ptr_array_unref(summing->places);
    g_hash_table_unref(summing->by_name);
    idmap_free(&summing->by_stack, NULL);
    idmap_free(&summing->blocks, NULL);
    g_free(summing);
}

struct weights cache_weights(struct pass *pass)
{
    G_STATIC_ASSERT(CACHE_COUNTS <= WEIGHTS_MORE_MOST);
    struct cache *cache = cache_new(pass);
    const GPtrArray *places = ((struct summing *)cache)->places;
    struct weights weights = {
        .entries = g_array_new(false, false, sizeof(struct profile_entry)),
        .count_name = "accesses",
        .weight_name = "misses",
        .weight_unit = "count",
        .more_names = "Dr Dw D1mr D1mw DLmr DLmw I1mr",
        .more_count = CACHE_COUNTS,
        .more = g_array_new(false, false, sizeof(uint64_t)),
    };
    pass_run(pass);
    for (guint i = 0; i < places->len; i++) {
        const struct cache_code *code = places->pdata[i];
        struct profile_entry entry = {
            NULL,
            code->stack,
            {cache_both(code, CACHE_READS), cache_both(code, CACHE_READ_MISSES)}};
        g_array_append_val(weights.entries, entry);
        g_array_append_vals(weights.more, code->counts, CACHE_COUNTS);
    }
    cache_free(cache);
    return weights;
}
