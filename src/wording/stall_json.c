#include "wording/stall_json.h"

#include "text/escape.h"
#include "text/labels.h"
#include "text/table.h"
#include "trace/own_code.h"
#include "wording/stall_text.h"

#include <string.h>

/* Takes over `text`, which may be NULL. */
static json_t *json_taken(char *text)
{
    g_autofree char *taken = text;
    return taken ? json_text(taken) : json_null();
}

static json_t *json_text_or_null(const char *text)
{
    return text ? json_text(text) : json_null();
}

static json_t *thread_json(const struct thread *thread, int prio)
{
    if (!thread)
        return json_null();
    return json_pack("{si si so ss}", "tid", thread->tid, "pid", thread->pid, "name",
                     json_text(thread->name), "priority",
                     priority_label(thread->policy, prio).text);
}

static json_t *function_json(const struct catalog *catalog, uint32_t stack)
{
    stack = own_part_of_stack(catalog, stack);
    return json_text_or_null(stack ? catalog_string(catalog, catalog_leaf(catalog, stack)->function)
                                   : NULL);
}

/* Innermost first. */
static json_t *stack_json(const struct catalog *catalog, uint32_t stack)
{
    json_t *frames = json_array();
    for (; stack; stack = catalog_stack(catalog, stack)->caller) {
        const struct frame *frame = catalog_leaf(catalog, stack);
        json_t *object = json_pack(
            "{so so so sb sb}", "name", json_text(catalog_string(catalog, frame->function)),
            "module", json_text(catalog_string(catalog, frame->module)), "file",
            json_text_or_null(frame->file ? catalog_string(catalog, frame->file) : NULL), "inlined",
            frame->flags & FRAME_INLINED, "own", frame_owner(catalog, frame) == CODE_OF_PROGRAM);
        json_put_number_if(object, "line", frame->line, frame->line);
        json_array_append_new(frames, object);
    }
    return frames;
}

static json_t *link_json(const struct stalls *stalls, const struct stall_link *link)
{
    static const char *const kinds[] = {
        [LINK_LOCK] = "lock",
        [LINK_WAKER] = "waker",
        [LINK_HANDOVER] = "handover",
        [LINK_PREEMPTED] = "preempted",
        [LINK_UNPREEMPTIBLE] = "unpreemptible",
        [LINK_IRQ] = "irq",
        [LINK_RT_LIMIT] = "rt-limit",
        [LINK_QUOTA] = "quota",
        [LINK_RUNNING] = "running",
        [LINK_FAULTING] = "faulting",
        [LINK_KERNEL] = "kernel",
        [LINK_ASLEEP] = "asleep",
        [LINK_TIMEOUT] = "timeout",
        [LINK_UNANSWERED] = "unanswered",
        [LINK_CIRCLE] = "circle",
        [LINK_ABANDONED] = "abandoned",
        [LINK_NO_HOLDER] = "no-holder",
        [LINK_CPU_IDLE] = "cpu-idle",
        [LINK_CPU_UNSEEN] = "cpu-unseen",
        [LINK_STOPPED] = "stopped",
        [LINK_UNSEEN] = "unseen",
    };
    const struct catalog *catalog = stalls->selection->catalog;
    json_t *object = json_pack(
        "{ss so so si so so so so so so so}", "kind", kinds[link->kind], "thread",
        thread_json(link->thread, link->prio), "other", thread_json(link->other, link->other_prio),
        "cpu", link->cpu, "lock", json_text_or_null(link->lock_name), "irq",
        json_text_or_null(link->irq_name), "function", function_json(catalog, link->stack),
        "other_function", function_json(catalog, link->other_stack), "kernel_function",
        json_text_or_null(link->kernel_function), "text", json_taken(link_text(stalls, link)),
        "other_text", json_taken(link_lead_text(stalls, link)));
    json_object_set_new(object, "stack", stack_json(catalog, link->stack));
    json_object_set_new(object, "other_stack", stack_json(catalog, link->other_stack));
    json_object_set_new(object, "traced_call", json_text_or_null(link->traced_call));
    json_put_number_if(object, "lock_address", link->lock, link->lock);
    json_put_number(object, "begin_ns", link->begin_ns);
    json_put_number(object, "end_ns", link->end_ns);
    json_put_number(object, "duration_ns", link->total_ns);
    return object;
}

static json_t *culprit_json(const struct stall *stall)
{
    const struct stall_link *last = &stall->chain[stall->links - 1];
    if (!stall->culprit)
        return json_pack("{si so}", "tid", TID_UNKNOWN, "name",
                         json_text(stall_culprit_name(stall)));
    return thread_json(stall->culprit,
                       stall->culprit == last->thread ? last->prio : last->other_prio);
}

json_t *stall_json(const struct stalls *stalls, const struct stall *stall)
{
    static const char *const symptoms[] = {"held-up",  "late-start", "long-cycle",
                                           "deadline", "long-job",   "backlog"};
    json_t *split = json_object();
    json_t *chain = json_array();
    for (enum stall_cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (stall->cause_ns[cause])
            json_put_number(split, cause_name(cause), stall->cause_ns[cause]);
    for (unsigned at = 0; at < stall->links; at++)
        json_array_append_new(chain, link_json(stalls, &stall->chain[at]));
    json_t *object =
        json_pack("{so sI sI sI ss so sb sb ss so si so so so so so}", "thread",
                  thread_json(stall->thread, stall->prio), "begin_ns", (json_int_t)stall->begin_ns,
                  "duration_ns", (json_int_t)stall_duration_ns(stall), "uncertainty_ns",
                  (json_int_t)stall->uncertainty_ns, "cause", cause_name(stall->cause), "culprit",
                  culprit_json(stall), "confident", stall->confident, "unfinished",
                  stall->unfinished, "symptom", symptoms[stall->symptom], "span",
                  json_text_or_null(stall->span), "group", (int)stall->group, "split_ns", split,
                  "text", json_taken(stall_headline(stalls, stall, NULL)), "symptom_text",
                  json_taken(stall_symptom_text(stalls, stall)), "chain", chain, "remedy",
                  json_taken(stall_remedy(stalls, stall)));
    json_object_set_new(object, "estimated", json_boolean(stall->is_estimated));
    json_put_number(object, "catch_up_ns", stall->catch_up_ns);
    json_put_number_if(object, "expected_ns", stall->expected_ns, stall->expected_ns);
    return object;
}

static void add_bucket(void *buckets, uint64_t low_ns, uint64_t high_ns, uint64_t count)
{
    json_array_append_new(buckets, json_pack("{sI sI sI}", "low_ns", (json_int_t)low_ns, "high_ns",
                                             (json_int_t)high_ns, "count", (json_int_t)count));
}

static json_t *latency_json(const struct histogram *latency)
{
    json_t *object = json_object();
    json_t *buckets = json_array();
    bool any = latency->count;
    json_put_number(object, "count", latency->count);
    json_put_number_if(object, "least_ns", latency->least, any);
    json_put_number_if(object, "mean_ns", any ? latency->sum / latency->count : 0, any);
    json_put_number_if(object, "median_ns", histogram_percentile(latency, 0.5), any);
    json_put_number_if(object, "p99_ns", histogram_percentile(latency, 0.99), any);
    json_put_number_if(object, "worst_ns", latency->most, any);
    histogram_each(latency, add_bucket, buckets);
    json_object_set_new(object, "histogram", buckets);
    return object;
}

static json_t *competitor_json(const struct competitor *competitor)
{
    const struct thread *thread = competitor->thread;
    json_t *object = thread ? thread_json(thread, competitor->prio)
                            : json_pack("{sn so ss}", "tid", "name",
                                        json_text(competitor->irq_name), "priority", "interrupt");
    json_put_number(object, "run_ns", competitor->run_ns);
    json_put_number(object, "longest_ns", competitor->longest_ns);
    json_put_number_if(object, "preemptions", competitor->preemptions, thread);
    return object;
}

json_t *timing_json(const struct thread_timing *timing)
{
    json_t *object = thread_json(timing->thread, timing->prio);
    json_t *competitors = json_array();
    json_put_number(object, "cycles", timing->cycles);
    json_put_number_if(object, "period_ns", timing->period_ns, timing->period_ns);
    json_put_number_if(object, "jitter_ns", timing->jitter_ns, timing->period_ns);
    json_put_number_if(object, "longest_gap_ns", timing->longest_gap_ns, timing->period_ns);
    json_put_number(object, "worst_late_ns", timing->worst_late_ns);
    json_put_number(object, "threshold_ns", timing->threshold_ns);
    json_object_set_new(object, "latency", latency_json(timing->latency));
    for (guint i = 0; i < timing->competitors->len; i++)
        json_array_append_new(competitors, competitor_json(&g_array_index(timing->competitors,
                                                                          struct competitor, i)));
    json_object_set_new(object, "competitors", competitors);
    return object;
}

json_t *stalls_json(const struct stalls *stalls, size_t most)
{
    json_t *list = json_array();
    json_t *groups = json_array();
    json_t *threads = json_array();
    json_t *lacks = json_array();
    g_auto(GStrv) lacking = stalls_lacking(stalls);
    for (guint i = 0; i < stalls->list->len; i++) {
        const struct stall *stall = stalls->list->pdata[i];
        const struct stall_group *group =
            &g_array_index(stalls->groups, struct stall_group, stall->group);
        if (group->worst == stall)
            json_array_append_new(
                groups, json_pack("{sI sI si sI so}", "worst", (json_int_t)json_array_size(list),
                                  "count", (json_int_t)group->count, "threads", (int)group->threads,
                                  "total_ns", (json_int_t)group->total_ns, "text",
                                  json_taken(stall_headline(stalls, stall, group))));
        if (i < most || group->worst == stall)
            json_array_append_new(list, stall_json(stalls, stall));
    }
    for (guint i = 0; i < stalls->timings->len; i++)
        json_array_append_new(
            threads, timing_json(&g_array_index(stalls->timings, struct thread_timing, i)));
    for (char **line = lacking; *line; line++)
        json_array_append_new(lacks, json_string(*line));
    const char *trigger = catalog_fact(stalls->selection->catalog, "trigger");
    return json_pack("{so so so sI so so sI so sI}", "stalls", list, "doubt",
                     json_taken(doubt_text(stalls)), "groups", groups, "count",
                     (json_int_t)stalls->omitted + stalls->list->len, "threads", threads, "lacks",
                     lacks, "lost", (json_int_t)stalls->lost, "trigger",
                     json_text_or_null(*trigger ? trigger : NULL), "uncertainty_ns",
                     (json_int_t)stalls->blur_ns);
}
