/* What the manifest says of the recording and its threads. */
#include "analysis/calls.h"
#include "analysis/functions.h"
#include "analysis/histogram.h"
#include "analysis/profile.h"
#include "analysis/unseen.h"
#include "format/area.h"
#include "format/classes.h"
#include "text/labels.h"
#include "text/table.h"
#include "view/content.h"

static json_t *thread_json(struct content *content, const struct thread *thread)
{
    const struct thread *leader = catalog_process_of(content->selection->catalog, thread);
    g_autofree char *nameless = g_strdup_printf("tid %d", thread->tid);
    return json_pack("{si si so si si so ss sb sb sI sb}", "index", thread->index, "leader",
                     leader->index, "name", json_line(*thread->name ? thread->name : nameless),
                     "tid", thread->tid, "pid", thread->pid, "process", json_line(leader->name),
                     "priority", priority_label(thread->policy, thread->prio).text, "traced",
                     thread->flags & THREAD_TRACED, "kernel", thread->flags & THREAD_KERNEL,
                     "run_ns", (json_int_t)content_thread_of(content, thread)->run_ns, "profiled",
                     profile_covers(content->off_cpu, thread));
}

static json_t *threads_json(struct content *content)
{
    json_t *threads = json_array();
    const struct catalog *catalog = content->selection->catalog;
    for (guint index = 0; index < catalog->threads->len; index++) {
        const struct thread *thread = catalog_thread(catalog, index);
        if (content_thread_of(content, thread)->used)
            json_array_append_new(threads, thread_json(content, thread));
    }
    return threads;
}

/* The host's name is left out, since pages are passed around. */
static json_t *facts_json(const struct catalog *catalog)
{
    static const char *const keys[] = {"command", "system", "machine", "cpus",
                                       "source",  "events", "sampler", "fatal_signal"};
    json_t *facts = json_object();
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (*catalog_fact(catalog, keys[i]))
            json_object_set_new(facts, keys[i], json_line(catalog_fact(catalog, keys[i])));
    json_object_set_new(facts, "stint", json_string(STINT_VERSION));
    return facts;
}

static void add_filter(json_t *filters, const char *option, const char *value)
{
    json_array_append_new(filters, json_pack("[so]", option, json_line(value)));
}

/* Options and their values. The page says --from and --to itself. */
static json_t *filters_json(const struct filter *filter)
{
    json_t *filters = json_array();
    for (size_t i = 0; i < filter->processes.count; i++)
        add_filter(filters, "--process", filter->processes.items[i]);
    for (size_t i = 0; i < filter->threads.count; i++)
        add_filter(filters, "--thread", filter->threads.items[i]);
    if (filter->called_by)
        add_filter(filters, "--called-by", filter->called_by);
    return filters;
}

static json_t *unseen_json(const struct selection *selection)
{
    g_autoptr(GArray) unseen = unseen_programs(selection);
    json_t *lines = json_array();
    for (guint i = 0; i < unseen->len; i++) {
        const struct unseen_program *program = &g_array_index(unseen, struct unseen_program, i);
        g_autofree char *line = g_strdup_printf(UNSEEN_NOTICE, program->name, program->reason);
        json_array_append_new(lines, json_line(line));
    }
    return lines;
}

static json_t *untraced_json(const struct calls *calls)
{
    json_t *rows = json_array();
    for (guint i = 0; i < calls->untraced->len; i++) {
        const struct untraced_function *function =
            &g_array_index(calls->untraced, struct untraced_function, i);
        json_array_append_new(
            rows, json_pack("[os]", json_line(function_name(calls->catalog, function->frame)),
                            patch_refusal_text(function->refusal)));
    }
    return rows;
}

void gather_facts(struct content *content, const char *file)
{
    const struct selection *selection = content->selection;
    const struct catalog *catalog = selection->catalog;
    bool exact = pass_is_exact(content->pass);
    json_t *notices = json_object_get(content->manifest, "notices");
    json_t *states = json_array();
    for (guint i = 0; i < catalog->notices->len; i++)
        json_array_append_new(notices, json_line(catalog->notices->pdata[i]));
    for (int state = 0; state < STATE_COUNT; state++)
        json_array_append_new(states, json_string(state_name(state)));
    json_object_update_new(content->manifest,
                           json_pack("{so sb sb ss ss so so so so}", "file", json_line(file),
                                     "exact", exact, "cut", selection->trace->cut, "events",
                                     classes_text(catalog_classes(catalog)).text, "counter",
                                     counter_name(content->samples->counter), "facts",
                                     facts_json(catalog), "unseen", unseen_json(selection),
                                     "states", states, "threads", threads_json(content)));
    json_object_update_new(content->manifest,
                           json_pack("{so sb sb}", "filters", filters_json(&selection->filter),
                                     "ends_early", selection->end_ns < selection->trace->end_ns,
                                     "calls_on_cpu", content->calls->is_cpu_time));
    json_object_set_new(content->manifest, "untraced", untraced_json(content->calls));
    json_put_number(content->manifest, "duration", selection->end_ns - selection->begin_ns);
    json_put_number(content->manifest, "offset", selection->begin_ns - selection->trace->begin_ns);
    json_put_number(content->manifest, "cpus", (uint64_t)MAX(content->pass->state.cpu_count, 1));
    json_put_number(content->manifest, "percentile_steps", HISTOGRAM_STEPS);
    json_put_number(content->manifest, "missed", pass_missed_switches(content->pass));
    json_put_number(content->manifest, "lost", content->pass->lost);
}
