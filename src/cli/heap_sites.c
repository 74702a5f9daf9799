#include "cli/heap_sites.h"

#include "analysis/functions.h"
#include "text/escape.h"
#include "text/printer.h"
#include "trace/sites.h"

struct heap_sites {
    const struct catalog *catalog;
    GPtrArray *list;                    /* struct heap_site *, in the order of `measures` */
    bool is_whole;                      /* stacks were not shortened */
    struct escaped_names texts, quoted; /* by frame */
    GString *chain;
};

/* The figures of a struct heap_site. Sites are in order of the last of the first SORTING_MEASURES,
 * then of the one before. */
#define SORTING_MEASURES 7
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
    {"lost_blocks", offsetof(struct heap_site, at_exit[REACH_LOST].blocks)},
    {"lost_bytes", offsetof(struct heap_site, at_exit[REACH_LOST].bytes)},
    {"indirectly_lost_bytes", offsetof(struct heap_site, at_exit[REACH_INDIRECTLY_LOST].bytes)},
    {"possibly_lost_bytes", offsetof(struct heap_site, at_exit[REACH_POSSIBLY_LOST].bytes)},
    {"reachable_bytes", offsetof(struct heap_site, at_exit[REACH_REACHABLE].bytes)},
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

static gint by_all_measures(gconstpointer one, gconstpointer other)
{
    gint order = 0;
    for (size_t m = SORTING_MEASURES; !order && m-- > 0;)
        order = larger_first(one, other, (gpointer)&measures[m]);
    return order;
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
        uint32_t stack = heap_own_code_in(catalog, site->stack);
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

struct heap_sites *heap_sites_new(struct catalog *catalog, const struct heap *heap, unsigned depth)
{
    struct heap_sites *sites = g_new(struct heap_sites, 1);
    *sites = (struct heap_sites){catalog,       merge_by_own_code(catalog, heap, depth),
                                 !depth,        {escape_utf8},
                                 {escape_json}, g_string_new(NULL)};
    g_ptr_array_sort(sites->list, by_all_measures);
    return sites;
}

void heap_sites_free(struct heap_sites *sites)
{
    g_ptr_array_unref(sites->list);
    escaped_names_free(&sites->texts);
    escaped_names_free(&sites->quoted);
    g_string_free(sites->chain, true);
    g_free(sites);
}

/* The innermost frame of a stack, in the form of `names`. */
static const char *place_of(const struct heap_sites *sites, struct escaped_names *names,
                            uint32_t stack)
{
    uint32_t frame = catalog_stack(sites->catalog, stack)->frame;
    const char *known = escaped_name_known(names, frame);
    if (known)
        return known;
    g_autofree char *text = frame_text(sites->catalog, catalog_frame(sites->catalog, frame));
    return escaped_name_add(names, frame, text);
}

/* It lasts until the next call. */
static const char *chain_of(struct heap_sites *sites, uint32_t stack)
{
    GString *chain = g_string_assign(sites->chain, stack ? "" : "[not seen]");
    for (uint32_t at = stack; at; at = catalog_stack(sites->catalog, at)->caller) {
        const char *place = place_of(sites, &sites->texts, at);
        g_string_append(g_string_append(chain, at == stack ? "" : " < "), place);
        if (!sites->is_whole && g_str_has_prefix(place, "main ("))
            break;
    }
    return chain->str;
}

json_t *heap_sites_leading(struct heap_sites *sites, const char *key, size_t most)
{
    const struct measure *measure = measures;
    while (strcmp(measure->key, key) != 0)
        measure++;
    g_autoptr(GPtrArray) having = g_ptr_array_new();
    for (guint i = 0; i < sites->list->len; i++)
        if (*figure_of(sites->list->pdata[i], measure))
            g_ptr_array_add(having, sites->list->pdata[i]);
    g_ptr_array_sort_with_data(having, larger_first, (gpointer)measure);
    json_t *rows = json_array();
    for (guint i = 0; i < having->len && (!most || i < most); i++) {
        const struct heap_site *site = having->pdata[i];
        json_t *row = json_pack("{ss}", "chain", chain_of(sites, site->stack));
        for (size_t m = 0; m < COUNT_OF(measures); m++)
            json_put_number(row, measures[m].key, *figure_of(site, &measures[m]));
        json_array_append_new(rows, row);
    }
    return rows;
}

/* Its function and module, each after the text for it. */
static void print_function(struct printer *out, const struct catalog *catalog, uint32_t stack,
                           struct escaped_names names[2], const char *before, const char *between)
{
    const struct frame *frame = catalog_leaf(catalog, stack);
    print_text(out, before);
    print_text(out, escaped_name(&names[0], frame->function, function_name(catalog, frame)));
    print_text(out, between);
    print_text(out, escaped_name(&names[1], frame->module, function_module(catalog, frame)));
}

void heap_sites_print_json(struct heap_sites *sites, const json_t *rest)
{
    struct escaped_names names[] = {{escape_json}, {escape_json}};
    struct printer out = {stdout};
    json_list_begin(&out, rest, "sites");
    for (guint i = 0; i < sites->list->len; i++) {
        const struct heap_site *site = sites->list->pdata[i];
        json_list_next(&out, i);
        print_function(&out, sites->catalog, site->stack, names,
                       "{\"function\": ", ", \"module\": ");
        print_text(&out, ", \"site\": ");
        print_text(&out, site->stack ? place_of(sites, &sites->quoted, site->stack) : "null");
        for (size_t m = 0; m < COUNT_OF(measures); m++) {
            print_text(&out, ", \"");
            print_text(&out, measures[m].key);
            print_text(&out, "\": ");
            print_number(&out, (int64_t)*figure_of(site, &measures[m]));
        }
        print_text(&out, ", \"stack\": [");
        for (uint32_t at = site->stack; at; at = catalog_stack(sites->catalog, at)->caller) {
            print_text(&out, at == site->stack ? "" : ", ");
            print_text(&out, place_of(sites, &sites->quoted, at));
        }
        print_text(&out, "]}");
    }
    json_list_end(&out);
    escaped_names_free(&names[0]);
    escaped_names_free(&names[1]);
}

static void print_cell(struct printer *out, const char *text)
{
    g_autofree char *cell = escape_csv(text);
    print_char(out, ',');
    print_text(out, cell);
}

void heap_sites_print_csv(struct heap_sites *sites)
{
    struct escaped_names names[] = {{escape_csv}, {escape_csv}};
    struct printer out = {stdout};
    print_text(&out, "function,module,site");
    for (size_t m = 0; m < COUNT_OF(measures); m++)
        print_cell(&out, measures[m].key);
    print_text(&out, ",chain\n");
    for (guint i = 0; i < sites->list->len; i++) {
        const struct heap_site *site = sites->list->pdata[i];
        print_function(&out, sites->catalog, site->stack, names, "", ",");
        print_cell(&out, place_of(sites, &sites->texts, site->stack));
        for (size_t m = 0; m < COUNT_OF(measures); m++) {
            print_char(&out, ',');
            print_number(&out, (int64_t)*figure_of(site, &measures[m]));
        }
        print_cell(&out, chain_of(sites, site->stack));
        print_char(&out, '\n');
    }
    printer_flush(&out);
    escaped_names_free(&names[0]);
    escaped_names_free(&names[1]);
}
