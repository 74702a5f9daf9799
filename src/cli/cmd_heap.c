#include "base/duration.h"
#include "cli/checking.h"
#include "cli/heap_json.h"
#include "cli/heap_sites.h"
#include "cli/stacks_json.h"
#include "text/escape.h"

enum {
    CHART_ROWS = 6,
    CALLERS_SHOWN = 2,
};

static unsigned limit = 10;
static bool with_stacks, by_line, with_leaks;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"limit", 'n', OPTION_NUMBER, &limit, "ROWS",
         "of each table in text (default: 10); 0 is all"},
        {"stacks", 0, OPTION_FLAG, &with_stacks, NULL, "show every caller of each site"},
        {"lines", 0, OPTION_FLAG, &by_line, NULL,
         "sum each line that allocates over all its callers"},
        {"leaks", 0, OPTION_FLAG, &with_leaks, NULL,
         "count lost blocks as findings, as for --check"},
        {0},
    };
    options_add(options, table);
    checking_options_add(options);
    reading_options_add(options);
}

static void print_chart(const struct reading *reading, const struct heap *heap)
{
    for (unsigned row = CHART_ROWS; row > 0; row--) {
        printf("%10s |", row == CHART_ROWS ? size_label(heap->peak_bytes).text : "");
        g_autoptr(GString) bars = g_string_new(NULL);
        for (unsigned i = 0; i < HEAP_TIMELINE_PARTS; i++) {
            double height = (double)heap->timeline[i] / (double)heap->peak_bytes * CHART_ROWS;
            g_string_append_c(bars, height >= row - 0.25 ? '#' : height > row - 1 ? '.' : ' ');
        }
        printf("%s\n", g_strchomp(bars->str));
    }
    uint64_t start_ns = reading->trace->begin_ns;
    printf("%10s +%-*s%s\n", "0", HEAP_TIMELINE_PARTS - 7,
           duration_label(reading->selection.begin_ns - start_ns).text,
           duration_label(reading->selection.end_ns - start_ns).text);
}

static void print_summary(const struct reading *reading, const struct heap *heap, bool saw_all)
{
    if (!saw_all)
        printf("Of what was seen: ");
    printf("%llu allocation%s of %s in all", (unsigned long long)heap->allocations,
           heap->allocations == 1 ? "" : "s", size_label(heap->allocated_bytes).text);
    if (heap->peak_bytes)
        printf("; peak %s at %s", size_label(heap->peak_bytes).text,
               duration_label(heap->peak_ns - reading->trace->begin_ns).text);
    printf("; %s in %llu block%s not freed\n", size_label(heap->unfreed_bytes).text,
           (unsigned long long)heap->unfreed_blocks, heap->unfreed_blocks == 1 ? "" : "s");
    g_autofree char *reaches = heap_reaches_text(heap);
    if (reaches)
        printf("%s\n", reaches);
    if (heap->peak_bytes) {
        putchar('\n');
        print_chart(reading, heap);
    }
}

/* The sites that have any of `first`, most first. */
static void print_sites(const char *title, struct heap_sites *sites, struct column first,
                        struct column second)
{
    const struct column columns[] = {first, second, {"chain", "SITE < CALLERS", COLUMN_TEXT}, {0}};
    json_auto_t *rows = heap_sites_leading(sites, first.key, limit);
    if (json_array_size(rows)) {
        printf("\n%s:\n", title);
        table_print_text(stdout, columns, rows, 0, 2);
    }
}

static void print_text(const struct reading *reading, const struct heap *heap,
                       struct heap_sites *sites, const json_t *result)
{
    reading_print_fate(reading);
    const struct column allocations = {"allocations", "ALLOCATIONS", COLUMN_NUMBER};
    const struct column unfreed = {"unfreed_bytes", "UNFREED", COLUMN_BYTES};
    print_summary(reading, heap, json_is_true(json_object_get(result, "saw_all")));
    print_sites("Held at the peak", sites, (struct column){"peak_bytes", "HELD", COLUMN_BYTES},
                allocations);
    print_sites("Still growing", sites,
                (struct column){"growth_bytes_per_s", "A SECOND", COLUMN_BYTES}, unfreed);
    print_sites("Lost", sites, (struct column){"lost_bytes", "LOST", COLUMN_BYTES},
                (struct column){"lost_blocks", "BLOCKS", COLUMN_NUMBER});
    print_sites("Possibly lost", sites,
                (struct column){"possibly_lost_bytes", "HELD", COLUMN_BYTES}, allocations);
    print_sites("Never freed", sites, unfreed,
                (struct column){"unfreed_blocks", "BLOCKS", COLUMN_NUMBER});
    print_sites("Freed within 1 ms", sites, (struct column){"short_lived", "BLOCKS", COLUMN_NUMBER},
                allocations);
    for (guint i = 0; i < heap->findings->len && (!limit || i < limit); i++)
        finding_print(reading->trace, heap_finding_text(heap->findings->pdata[i]), with_stacks);
    if (limit && heap->findings->len > limit)
        printf("\nand %u more findings; -n 0 shows all\n", heap->findings->len - limit);
}

static void drop_accepted(struct checking *checking, GPtrArray *findings)
{
    for (guint i = 0; i < findings->len;) {
        const struct heap_finding *finding = findings->pdata[i];
        /* Damage that is found late has only its block to be known by. */
        const uint32_t *stack =
            finding->how & ACCESS_FOUND_LATE ? &finding->allocated_at : &finding->stack;
        if (checking_accepts(checking, heap_fault_name(finding->fault), stack, 1))
            g_ptr_array_remove_index(findings, i);
        else
            i++;
    }
}

static const char *doubt_of(const struct heap *heap)
{
    if (heap->doubts & (HEAP_DOUBT_OWN_MALLOC | HEAP_DOUBT_OTHER_CALLS))
        return "the program has calls for the heap that are not seen";
    if (with_leaks && !heap->searched_ns)
        return "no process was searched for lost blocks as it exited";
    return NULL;
}

static int run(char **operands)
{
    struct reading reading;
    struct checking checking;
    int status = reading_open(&reading, operands[0], EVENTS_HEAP);
    if (status || (status = checking_open(&checking, &reading, EVENTS_HEAP | EVENTS_ACCESSES)))
        return status;
    struct heap *heap = heap_new(&reading.pass);
    struct checked *checked = checked_new(&reading.pass);
    pass_run(&reading.pass);
    if (with_leaks)
        heap_add_leaks(heap);
    drop_accepted(&checking, heap->findings);
    checking.doubt = doubt_of(heap);
    bool is_text = reading.format == FORMAT_TEXT;
    /* Sites that differ only in callers that are not shown would look like repeated rows. */
    unsigned depth = by_line ? 1 : is_text && !with_stacks ? 1 + CALLERS_SHOWN : 0;
    struct heap_sites *sites = heap_sites_new(reading.trace->catalog, heap, depth);
    json_auto_t *result = heap_json(&reading, heap);
    json_t *notices = json_object_get(result, "notices");
    if (catalog_classes(reading.trace->catalog) & EVENTS_ACCESSES)
        checking_take_checked(&checking, checked, EVENTS_ACCESSES, notices);
    checking_put_json(&checking, result);
    if (is_text)
        print_text(&reading, heap, sites, result);
    else if (reading.format == FORMAT_JSON)
        heap_sites_print_json(sites, result);
    else
        heap_sites_print_csv(sites);
    heap_sites_free(sites);
    reading_say_notices(notices);
    status = checking_close(&checking);
    checked_free(checked);
    heap_free(heap);
    return reading_close(&reading, status);
}

const struct command command_heap = {
    .name = "heap",
    .operands = "[FILE]",
    .summary = "Show the heap over time, who held it, leaks, bad frees and bad accesses.",
    .details = "The trace must have been recorded with -e +heap, or for bad accesses -e +accesses. "
               "Sizes are those that the program "
               "asked for. A block is lost if nothing points to it when its process exits; in "
               "a program that does not exit, look at the sites that are still growing.",
    .examples = "stint record -e +heap -- ./server\n"
                "stint heap\n"
                "stint heap --from 10s --called-by handle_request --stacks",
    .rank = 70,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};
