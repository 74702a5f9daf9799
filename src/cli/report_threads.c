#include "cli/report_threads.h"

#include "text/escape.h"
#include "text/labels.h"

#define USAGE_COLUMNS                                                                           \
    {"run_ns", "CPU TIME", COLUMN_DURATION}, {"cpu_percent", "%CPU", COLUMN_PERCENT},           \
        {"switches", "SWITCHES", COLUMN_NUMBER}, {"preemptions", NULL, COLUMN_NUMBER},          \
        {"ready_ns", "READY", COLUMN_DURATION}, {"ready_median_ns", "MEDIAN", COLUMN_DURATION}, \
        {"ready_p99_ns", "P99", COLUMN_DURATION}, {"ready_worst_ns", "WORST", COLUMN_DURATION}, \
        {"sleeping_ns", NULL, COLUMN_DURATION},                                                 \
    {                                                                                           \
        "blocked_ns", NULL, COLUMN_DURATION                                                     \
    }

static const struct column thread_columns[] = {
    {"name", "THREAD", COLUMN_TEXT},
    {"tid", "TID", COLUMN_NUMBER},
    {"pid", "PID", COLUMN_NUMBER},
    {"priority", "PRIORITY", COLUMN_TEXT},
    USAGE_COLUMNS,
    {"samples", NULL, COLUMN_NUMBER},
    {0},
};

static const struct column process_columns[] = {
    {"name", "PROCESS", COLUMN_TEXT},
    {"pid", "PID", COLUMN_NUMBER},
    {"threads", "THREADS", COLUMN_NUMBER},
    USAGE_COLUMNS,
    {0},
};

static const struct column program_columns[] = {
    {"name", "PROGRAM", COLUMN_TEXT},
    {"processes", "PROCESSES", COLUMN_NUMBER},
    {"threads", "THREADS", COLUMN_NUMBER},
    USAGE_COLUMNS,
    {0},
};

static const struct column irq_columns[] = {
    {"name", "INTERRUPT", COLUMN_TEXT},     {"line", "LINE", COLUMN_NUMBER},
    {"count", "COUNT", COLUMN_NUMBER},      {"time_ns", "TIME", COLUMN_DURATION},
    {"worst_ns", "WORST", COLUMN_DURATION}, {0},
};

static const struct column stack_columns[] = {
    {"name", "STACK OF", COLUMN_TEXT},         {"tid", "TID", COLUMN_NUMBER},
    {"used_bytes", "DEEPEST", COLUMN_BYTES},   {"size_bytes", "SIZE", COLUMN_BYTES},
    {"used_percent", "%USED", COLUMN_PERCENT}, {0},
};

static void put_usage(json_t *row, const struct thread_usage *usage, uint64_t duration_ns)
{
    const struct histogram *waits = &usage->waits;
    json_put_number(row, "run_ns", usage->state_ns[STATE_RUNNING]);
    json_object_set_new(row, "cpu_percent",
                        json_percent((double)usage->state_ns[STATE_RUNNING], (double)duration_ns));
    json_put_number(row, "switches", usage->switches);
    json_put_number(row, "preemptions", usage->preemptions);
    json_put_number(row, "ready_ns", waits->sum);
    json_put_number_if(row, "ready_median_ns", histogram_percentile(waits, 0.5), waits->count);
    json_put_number_if(row, "ready_p99_ns", histogram_percentile(waits, 0.99), waits->count);
    json_put_number_if(row, "ready_worst_ns", waits->most, waits->count);
    json_put_number(row, "sleeping_ns", usage->state_ns[STATE_SLEEPING]);
    json_put_number(row, "blocked_ns", usage->state_ns[STATE_BLOCKED]);
}

static json_t *thread_row(const struct thread *thread, const struct thread_usage *usage,
                          uint64_t duration_ns)
{
    json_t *row = json_pack("{si si so ss ss}", "pid", thread->pid, "tid", thread->tid, "name",
                            json_text(thread->name), "policy", policy_name(thread->policy),
                            "priority", priority_label(thread->policy, thread->prio).text);
    json_object_set_new(row, "prio",
                        thread->prio == PRIO_UNKNOWN ? json_null() : json_integer(thread->prio));
    json_object_set_new(row, "traced", json_boolean(thread->flags & THREAD_TRACED));
    put_usage(row, usage, duration_ns);
    return row;
}

/* A thread; or a process, or all those of one name, under a main thread. */
struct user {
    const struct thread *thread;
    uint64_t run_ns;
    GPtrArray *members; /* threads */
    unsigned processes;
    bool is_traced;
};

static gint busiest_first(gconstpointer one, gconstpointer other)
{
    uint64_t a = ((const struct user *)one)->run_ns;
    uint64_t b = ((const struct user *)other)->run_ns;
    return (a < b) - (a > b);
}

static gint program_first(gconstpointer one, gconstpointer other)
{
    return ((const struct user *)other)->is_traced - ((const struct user *)one)->is_traced;
}

/* Text leads with the named program. JSON and CSV, which have every row, go by CPU time alone. */
static void sort_users(GArray *users, const struct reading *reading)
{
    g_array_sort(users, busiest_first);
    if (reading->format == FORMAT_TEXT)
        g_array_sort(users, program_first);
}

static bool took_part(const struct thread_usage *usage)
{
    return usage->state_ns[STATE_RUNNING] || usage->switches || usage->waits.count;
}

static GArray *selected_threads(const struct reading *reading, const struct usage *usage)
{
    const struct catalog *catalog = reading->trace->catalog;
    GArray *threads = g_array_new(false, false, sizeof(struct user));
    for (guint index = 0; index < catalog->threads->len; index++) {
        struct user user = {catalog_thread(catalog, index)};
        user.run_ns = usage_of(usage, user.thread)->state_ns[STATE_RUNNING];
        user.is_traced = user.thread->flags & THREAD_TRACED;
        if (selection_has_thread(&reading->selection, user.thread))
            g_array_append_val(threads, user);
    }
    sort_users(threads, reading);
    return threads;
}

static json_t *sum_row(const struct user *user, const struct usage *usage, bool by_name)
{
    struct thread_usage sum = {0};
    json_t *row = json_pack("{si so si}", by_name ? "processes" : "pid",
                            by_name ? (int)user->processes : user->thread->pid, "name",
                            json_text(user->thread->name), "threads", user->members->len);
    for (guint i = 0; i < user->members->len; i++)
        thread_usage_add(&sum, usage_of(usage, user->members->pdata[i]));
    json_object_set_new(row, "traced", json_boolean(user->is_traced));
    put_usage(row, &sum, usage->selection->end_ns - usage->selection->begin_ns);
    histogram_free(&sum.waits);
    return row;
}

/* A row for each process or, `by_name`, for all the processes of each name. */
static json_t *sum_rows(const struct reading *reading, const GArray *threads,
                        const struct usage *usage, bool by_name, size_t most)
{
    const struct catalog *catalog = usage->selection->catalog;
    g_autoptr(GArray) sums = g_array_new(false, false, sizeof(struct user));
    g_autoptr(GHashTable) places =
        g_hash_table_new(by_name ? g_str_hash : NULL, by_name ? g_str_equal : NULL);
    g_autoptr(GHashTable) leaders = g_hash_table_new(NULL, NULL);
    json_t *rows = json_array();
    for (guint i = 0; i < threads->len; i++) {
        const struct user *one = &g_array_index(threads, struct user, i);
        const struct thread *leader = catalog_process_of(catalog, one->thread);
        if (one->thread->index <= THREAD_INDEX_IDLE || !took_part(usage_of(usage, one->thread)))
            continue;
        gpointer key = by_name ? (gpointer)leader->name : (gpointer)leader;
        guint place = GPOINTER_TO_UINT(g_hash_table_lookup(places, key));
        if (!place) {
            place = g_array_append_vals(sums, &(struct user){leader, 0, g_ptr_array_new()}, 1)->len;
            g_hash_table_insert(places, key, GUINT_TO_POINTER(place));
        }
        struct user *sum = &g_array_index(sums, struct user, place - 1);
        sum->run_ns += one->run_ns;
        sum->is_traced |= one->is_traced;
        sum->processes += g_hash_table_add(leaders, (gpointer)leader) != 0;
        g_ptr_array_add(sum->members, (gpointer)one->thread);
    }
    sort_users(sums, reading);
    for (guint i = 0; i < sums->len; i++) {
        const struct user *sum = &g_array_index(sums, struct user, i);
        json_array_append_new(rows, i < most ? sum_row(sum, usage, by_name) : json_null());
        g_ptr_array_unref(sum->members);
    }
    return rows;
}

static json_t *irq_rows(struct reading *reading, const struct usage *usage)
{
    json_t *rows = json_array();
    const struct irq_usage *irq;
    IDMAP_EACH (&usage->irqs, irq) {
        json_t *row =
            json_pack("{so}", "name", json_text(state_irq_name(&reading->pass.state, irq->irq)));
        json_put_number_if(row, "line", irq->irq, irq->irq < IRQ_SOFT);
        json_put_number(row, "count", irq->count);
        json_put_number_if(row, "time_ns", irq->time_ns, irq->time_ns);
        json_put_number_if(row, "worst_ns", irq->worst_ns, irq->time_ns);
        json_array_append_new(rows, row);
    }
    return json_sort_descending(json_sort_descending(rows, "count"), "time_ns");
}

static json_t *stack_rows(const GArray *threads, const struct usage *usage)
{
    json_t *rows = json_array();
    for (guint i = 0; i < threads->len; i++) {
        const struct thread *thread = g_array_index(threads, struct user, i).thread;
        const struct thread_usage *own = usage_of(usage, thread);
        if (!own->stack_size)
            continue;
        json_t *row = json_pack("{so si}", "name", json_text(thread->name), "tid", thread->tid);
        json_put_number(row, "used_bytes", own->stack_used);
        json_put_number(row, "size_bytes", own->stack_size);
        json_object_set_new(row, "used_percent",
                            json_percent((double)own->stack_used, (double)own->stack_size));
        json_array_append_new(rows, row);
    }
    return json_sort_descending(rows, "used_percent");
}

static json_t *facts(const struct reading *reading, const struct usage *usage)
{
    const struct catalog *catalog = reading->trace->catalog;
    const struct selection *selection = &reading->selection;
    json_t *report = json_pack("{so sb sb}", "source", json_text(catalog_fact(catalog, "source")),
                               "exact", pass_is_exact(&reading->pass), "cut", reading->trace->cut);
    static const char *const keys[] = {"system", "machine", "host", "events"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set_new(report, keys[i], json_text(catalog_fact(catalog, keys[i])));
    json_put_number(report, "cpus", (uint64_t)MAX(reading->pass.state.cpu_count, 1));
    json_put_number(report, "begin_ns", selection->begin_ns);
    json_put_number(report, "duration_ns", selection->end_ns - selection->begin_ns);
    json_put_number(report, "lost", reading->pass.lost);
    json_put_number(report, "switches", usage->switches);
    json_put_number(report, "missed_switches", pass_missed_switches(&reading->pass));
    json_put_number(report, "exactly_timed_switches", usage->exact_switches);
    json_put_number_if(report, "placed_switches", usage->placed_switches, usage->kernel_switches);
    json_put_number_if(report, "kernel_switches", usage->kernel_switches, usage->kernel_switches);
    json_t *notices = json_array();
    for (guint i = 0; i < catalog->notices->len; i++)
        json_array_append_new(notices, json_text(catalog->notices->pdata[i]));
    json_object_set_new(report, "notices", notices);
    reading_put_fate(reading, report);
    return report;
}

json_t *report_threads_json(struct reading *reading, const struct usage *usage, size_t limit,
                            bool (*extend)(void *context, const struct thread *thread, json_t *row),
                            void *context)
{
    uint64_t duration_ns = reading->selection.end_ns - reading->selection.begin_ns;
    size_t most = limit && usage->switches && reading->format == FORMAT_TEXT ? limit : SIZE_MAX;
    g_autoptr(GArray) threads = selected_threads(reading, usage);
    json_t *report = facts(reading, usage);
    json_t *rows = json_array();
    for (guint i = 0; i < threads->len; i++) {
        const struct thread *thread = g_array_index(threads, struct user, i).thread;
        const struct thread_usage *own = usage_of(usage, thread);
        bool shown = json_array_size(rows) < most;
        json_auto_t *row = shown ? thread_row(thread, own, duration_ns) : json_null();
        if ((shown && extend(context, thread, row)) || took_part(own))
            json_array_append(rows, row);
    }
    json_object_set_new(report, "threads",
                        usage->switches ? rows : json_sort_descending(rows, "samples"));
    json_object_set_new(report, "processes", sum_rows(reading, threads, usage, false, most));
    json_object_set_new(report, "programs", sum_rows(reading, threads, usage, true, most));
    json_object_set_new(report, "irqs", irq_rows(reading, usage));
    json_auto_t *stacks = stack_rows(threads, usage);
    if (json_array_size(stacks))
        json_object_set(report, "stack_use", stacks);
    return report;
}

static void print_heading(const struct reading *reading, const json_t *report)
{
    const struct catalog *catalog = reading->trace->catalog;
    json_int_t cpus = json_number_at(report, "cpus");
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "%s on %lld CPU%s",
                    duration_label((uint64_t)json_number_at(report, "duration_ns")).text, cpus,
                    cpus == 1 ? "" : "s");
    if (*catalog_fact(catalog, "system"))
        g_string_append_printf(line, " of %s %s", catalog_fact(catalog, "system"),
                               catalog_fact(catalog, "machine"));
    g_string_append_printf(line, ", from %s", catalog_fact(catalog, "source"));
    if (pass_is_exact(&reading->pass))
        g_string_append_printf(line, ": all %lld switches", json_number_at(report, "switches"));
    else if (catalog_fact_number(catalog, "exact") && !reading->pass.lost)
        g_string_append_printf(
            line, ": %lld switches, and at least %lld that the kernel did not report",
            json_number_at(report, "switches"), json_number_at(report, "missed_switches"));
    else if (json_number_at(report, "kernel_switches"))
        g_string_append_printf(line, ": %lld switches placed; the kernel counted %lld",
                               json_number_at(report, "placed_switches"),
                               json_number_at(report, "kernel_switches"));
    else if (catalog_classes(catalog) & EVENTS_SWITCHES)
        g_string_append_printf(line, ": %lld switches, not all",
                               json_number_at(report, "switches"));
    g_autofree char *safe = escape_line(line->str);
    printf("%s\n", safe);
}

static size_t count_traced(const json_t *rows)
{
    size_t count = 0;
    while (json_is_true(json_object_get(json_array_get(rows, count), "traced")))
        count++;
    return count;
}

/* After a named program's rows, a few of the others are enough to show who shared the machine. */
static size_t rows_to_show(const json_t *rows, size_t limit)
{
    size_t traced = count_traced(rows);
    return traced ? MIN(limit, traced + (limit + 3) / 4) : limit;
}

static void print_table(const struct column *columns, const json_t *rows, size_t limit)
{
    if (!json_array_size(rows))
        return;
    putchar('\n');
    table_print_text(stdout, columns, rows, rows_to_show(rows, limit), 0);
}

/* Whether any of the first rows sums more than one of something; if not, it is in another table. */
static bool sums_several(const json_t *rows, const char *key, size_t limit)
{
    if (limit && count_traced(rows))
        limit = MIN(limit, count_traced(rows));
    for (size_t i = 0; i < json_array_size(rows) && (!limit || i < limit); i++)
        if (json_number_at(json_array_get(rows, i), key) > 1)
            return true;
    return false;
}

void report_threads_print(const struct reading *reading, const json_t *report, size_t limit)
{
    const json_t *processes = json_object_get(report, "processes");
    const json_t *programs = json_object_get(report, "programs");
    unsigned classes = catalog_classes(reading->trace->catalog);
    print_heading(reading, report);
    reading_print_fate(reading);
    if (!(classes & EVENTS_SWITCHES))
        return;
    print_table(thread_columns, json_object_get(report, "threads"), limit);
    if (!(classes & EVENTS_WAKEUPS))
        printf("READY leaves out the wait after a wakeup, since the trace has no wakeups.\n");
    if (sums_several(processes, "threads", (limit + 1) / 2))
        print_table(process_columns, processes, (limit + 1) / 2);
    /* Firmware has no process, so each of its tasks would count as a program. */
    bool is_firmware = g_strcmp0(catalog_fact(reading->trace->catalog, "source"), "probe") == 0;
    if (!is_firmware && sums_several(programs, "processes", (limit + 1) / 2))
        print_table(program_columns, programs, (limit + 1) / 2);
    print_table(irq_columns, json_object_get(report, "irqs"), (limit + 3) / 4);
    print_table(stack_columns, json_object_get(report, "stack_use"), limit);
}

const struct usage_table usage_tables[] = {
    {"thread", "threads", thread_columns},    {"process", "processes", process_columns},
    {"program", "programs", program_columns}, {"irq", "irqs", irq_columns},
    {"stack", "stack_use", stack_columns},    {0},
};
