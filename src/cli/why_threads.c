#include "cli/why_threads.h"

#include "base/duration.h"
#include "text/escape.h"
#include "text/table.h"
#include "wording/stall_json.h"

#include <inttypes.h>

#define THREADS_SHOWN 12
#define COMPETITORS_SHOWN 15
#define BAR_COLUMNS 40

/* Rows that end at 1, 2, 5, 10, 20... us. */
struct bars {
    uint64_t counts[64];
};

static uint64_t bar_end_ns(size_t bar)
{
    static const uint64_t steps_ns[] = {1000, 2000, 5000};
    uint64_t end_ns = steps_ns[bar % 3];
    for (size_t decade = bar / 3; decade; decade--)
        end_ns = end_ns > UINT64_MAX / 10 ? UINT64_MAX : end_ns * 10;
    return end_ns;
}

static void add_to_bar(void *context, uint64_t low_ns, uint64_t high_ns, uint64_t count)
{
    size_t bar = 0;
    while (bar_end_ns(bar) < low_ns + (high_ns - low_ns) / 2)
        bar++;
    ((struct bars *)context)->counts[bar] += count;
}

static void print_histogram(const struct histogram *latency)
{
    struct bars bars = {0};
    uint64_t most = 0;
    histogram_each(latency, add_to_bar, &bars);
    for (size_t bar = 0; bar < COUNT_OF(bars.counts); bar++)
        most = MAX(most, bars.counts[bar]);
    for (uint64_t bar = 0, printed = 0; printed < latency->count; printed += bars.counts[bar++]) {
        if (!printed && !bars.counts[bar])
            continue;
        printf("  up to %8s %9" PRIu64 "%s", duration_label(bar_end_ns(bar)).text, bars.counts[bar],
               bars.counts[bar] ? "  " : "");
        for (uint64_t i = 0; i * most < bars.counts[bar] * BAR_COLUMNS; i++)
            fputs("█", stdout);
        putchar('\n');
    }
}

static void print_details(const struct thread_timing *timing, const json_t *row)
{
    static const struct column columns[] = {
        {"tid", "TID", COLUMN_NUMBER},
        {"name", "COMPETITOR", COLUMN_TEXT},
        {"priority", "PRIORITY", COLUMN_TEXT},
        {"run_ns", "RAN", COLUMN_DURATION},
        {"longest_ns", "LONGEST", COLUMN_DURATION},
        {"preemptions", "PREEMPTED IT", COLUMN_NUMBER},
        {0},
    };
    g_autofree char *name = escape_line(timing->thread->name);
    printf("\n%s%s (%d)%s%s\n", terminal_style(stdout, STYLE_BOLD), name, timing->thread->tid,
           terminal_style(stdout, STYLE_PLAIN),
           timing->latency->count ? ", from being woken to running:" : "");
    print_histogram(timing->latency);
    if (timing->competitors->len) {
        putchar('\n');
        table_print_text(stdout, columns, json_object_get(row, "competitors"), COMPETITORS_SHOWN,
                         2);
    }
}

void why_threads_print(const struct stalls *stalls, bool details)
{
    static const struct column columns[] = {
        {"tid", "TID", COLUMN_NUMBER},
        {"name", "THREAD", COLUMN_TEXT},
        {"priority", "PRIORITY", COLUMN_TEXT},
        {"count", "WAKEUPS", COLUMN_NUMBER},
        {"median_ns", "MEDIAN", COLUMN_DURATION},
        {"p99_ns", "P99", COLUMN_DURATION},
        {"worst_ns", "WORST", COLUMN_DURATION},
        {"worst_late_ns", "LATE BY", COLUMN_DURATION},
        {"period_ns", "PERIOD", COLUMN_DURATION},
        {"jitter_ns", "JITTER", COLUMN_DURATION},
        {0},
    };
    json_auto_t *rows = json_array();
    for (guint i = 0; i < stalls->timings->len; i++) {
        json_t *row = timing_json(&g_array_index(stalls->timings, struct thread_timing, i));
        json_object_update(row, json_object_get(row, "latency"));
        json_array_append_new(rows, row);
    }
    for (unsigned i = 0; !details && i < stalls->untimed; i++)
        json_array_append_new(rows, json_null()); /* only to be counted */
    if (stalls->timings->len)
        table_print_text(stdout, columns, rows, details ? 0 : THREADS_SHOWN, 0);
    if (details && stalls->untimed)
        printf("... and %u more, which --thread can pick\n", stalls->untimed);
    if (stalls->timings->len && stalls->blur_ns)
        printf("Switches are timed to within about %s, so shorter latencies are not seen.\n",
               duration_label(stalls->blur_ns).text);
    for (guint i = 0; details && i < stalls->timings->len; i++)
        print_details(&g_array_index(stalls->timings, struct thread_timing, i),
                      json_array_get(rows, i));
}
