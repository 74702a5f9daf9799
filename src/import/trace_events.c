/* The kernel's trace events, in each of the forms that they have been printed in. */
#include "base/clock.h"
#include "import/importer.h"

#define LAST_WAIT_MOST_NS (100 * NS_PER_MS)

/* A thread as an event names it. */
struct mention {
    struct span name;
    int64_t tid, prio;
};

/* "NAME:TID [PRIO]", as trace-cmd writes and, after "task ", Linux 2.6.32. */
static bool parse_short_mention(struct span text, bool after_task, struct mention *mention)
{
    mention->name = text;
    return (!after_task || take_text(&mention->name, "task ")) &&
           take_last_text(&mention->name, "]") &&
           take_last_number(&mention->name, &mention->prio, true) &&
           take_last_text(&mention->name, " [") &&
           take_last_number(&mention->name, &mention->tid, false) &&
           take_last_text(&mention->name, ":");
}

static void put_start(struct importer *importer, const struct line *line,
                      const struct mention *child, int32_t pid, int32_t parent_tid)
{
    struct event event =
        event_make(KIND_THREAD_START, importer->now_ns, line->cpu, (int32_t)child->tid);
    event.as.thread_start.pid = pid;
    event.as.thread_start.parent_tid = parent_tid;
    importer_put(importer, &event, 0);
    g_free(idmap_remove(&importer->threads, (uint32_t)child->tid));
    importer_see_thread(importer, child->tid, child->name, pid, PRIO_UNKNOWN);
}

/* For a thread that is woken or gets a CPU. If it had died, its tid has been reused; but a zombie
 * can still wait briefly for a lock, on its way out. */
static int32_t see_living(struct importer *importer, const struct line *line,
                          const struct mention *mention)
{
    const struct imported_thread *thread = idmap_get(&importer->threads, (uint32_t)mention->tid);
    if (thread && thread->died_ns &&
        (importer->now_ns - thread->died_ns > LAST_WAIT_MOST_NS ||
         span_size(mention->name) != thread->name_size ||
         memcmp(mention->name.at, thread->name, thread->name_size) != 0))
        put_start(importer, line, mention, (int32_t)mention->tid, 0);
    return importer_see_thread(importer, mention->tid, mention->name, 0, PRIO_UNKNOWN)->tid;
}

static void put_switch(struct importer *importer, const struct line *line,
                       const struct mention *prev, struct printed_state state,
                       const struct mention *next)
{
    /* Switches need a CPU, and a capture without that column is of one. */
    struct event event =
        event_make(KIND_SWITCH, importer->now_ns, MAX(line->cpu, 0), (int32_t)prev->tid);
    event.as.sched_switch.next_tid = see_living(importer, line, next);
    event.as.sched_switch.prev_prio = prev->prio;
    event.as.sched_switch.next_prio = next->prio;
    struct imported_thread *thread =
        importer_see_thread(importer, prev->tid, prev->name, 0, prev->prio);
    state.exited = thread->exited;
    state.thread_name = prev->name;
    switch_set_printed_state(&event, &state, &importer->states, importer->classes & EVENTS_WAKEUPS);
    bool is_dead = prev->tid > TID_IDLE && event.as.sched_switch.prev_state == STATE_DEAD;
    thread->died_ns = is_dead ? event.time_ns : 0;
    importer_put(importer, &event, EVENTS_SWITCHES);
    if (line->of_perf && !is_dead)
        importer->pending = event_make(KIND_BLOCKED_AT, event.time_ns, event.cpu, event.tid);
}

/* Names can hold spaces, so the second is taken from the end and the first from the start. */
static bool parse_long_switch(struct span text, struct mention *prev, struct span *state,
                              struct mention *next)
{
    struct span more;
    if (!take_until(&text, " prev_pid=", &prev->name) || !take_number(&text, &prev->tid) ||
        !take_text(&text, " prev_prio=") || !take_number(&text, &prev->prio) ||
        !take_text(&text, " prev_state=") || !take_until(&text, " ", state))
        return false;
    take_text(&text, "==> ");
    if (!take_text(&text, "next_comm=") || !take_after_last(&text, " next_prio=", &more) ||
        !take_number(&more, &next->prio) || !take_last_number(&text, &next->tid, true))
        return false;
    next->name = text;
    return take_last_text(&next->name, " next_pid=");
}

static bool parse_short_switch(struct span text, struct mention *prev, struct span *state,
                               struct mention *next)
{
    struct span first;
    struct span latency; /* from `trace-cmd report -w` */
    if (take_last_text(&text, " usecs"))
        take_after_last(&text, " Latency: ", &latency);
    if (!take_until(&text, " ==> ", &first) || !take_after_last(&first, " ", state))
        return false;
    return parse_short_mention(first, take_text(state, "(") && take_last_text(state, ")"), prev) &&
           parse_short_mention(text, false, next);
}

static bool parse_switch(struct span text, struct mention *prev, struct printed_state *state,
                         struct mention *next)
{
    *state = (struct printed_state){.by_plugin = !take_text(&text, "prev_comm=")};
    return (state->by_plugin ? parse_short_switch : parse_long_switch)(text, prev, &state->text,
                                                                       next);
}

static bool take_switch(struct importer *importer, const struct line *line, struct span fields)
{
    struct mention prev;
    struct mention next;
    struct printed_state state;
    bool parsed = parse_switch(fields, &prev, &state, &next);
    /* A number at the very end of the input may have lost digits, unless it is the thread's usual.
     */
    if (parsed && importer->is_last_line && is_digit(fields.end[-1]) &&
        next.prio < PRIO_FIRST_NICE &&
        importer_see_thread(importer, next.tid, next.name, 0, PRIO_UNKNOWN)->prio != next.prio)
        next.prio = PRIO_UNKNOWN;
    if (parsed)
        put_switch(importer, line, &prev, state, &next);
    importer->has_broken_switch |= !parsed;
    importer->has_switch_events |= parsed;
    return parsed;
}

/* Leaves in `text` what follows the mention. */
static bool take_mention(struct span *text, struct mention *mention)
{
    struct span rest = *text;
    struct span first;
    mention->prio = PRIO_UNKNOWN;
    if (take_text(&rest, "comm=") && take_until(&rest, " pid=", &mention->name)) {
        *text = rest;
        return take_number(text, &mention->tid) &&
               (!take_text(text, " prio=") || take_number(text, &mention->prio));
    }
    /* Of the two short forms, the kernel's ends with a CPU in brackets or with the priority. */
    bool after_task = text->end > text->at && text->end[-1] == ']' &&
                      g_strstr_len(text->at, MIN((gssize)span_size(*text), 5), "task ");
    for (const char *start = text->at; take_until(text, "]", &first);)
        if (parse_short_mention((struct span){start, text->at}, after_task, mention))
            return true;
    return false;
}

static void put_wakeup(struct importer *importer, const struct line *line,
                       const struct mention *woken)
{
    struct event event = importer_event(importer, line, KIND_WAKEUP);
    event.as.wakeup.woken_tid = see_living(importer, line, woken);
    event.as.wakeup.prio = woken->prio;
    event.as.wakeup.flags = line->in_irq ? WAKEUP_FROM_IRQ : 0;
    importer_put(importer, &event, EVENTS_WAKEUPS);
}

static bool take_new_wakeup(struct importer *importer, const struct line *line, struct span fields)
{
    struct mention woken;
    if (!take_mention(&fields, &woken))
        return false;
    if (!take_text(&fields, " success=0"))
        put_wakeup(importer, line, &woken);
    return true;
}

static bool take_waking(struct importer *importer, const struct line *line, struct span fields)
{
    importer->has_waking = true;
    return take_new_wakeup(importer, line, fields);
}

static bool take_wakeup(struct importer *importer, const struct line *line, struct span fields)
{
    return importer->has_waking || take_new_wakeup(importer, line, fields);
}

/* "pid=12 comm=bash clone_flags=3d0f00 oom_score_adj=0" */
static bool take_new_task(struct importer *importer, const struct line *line, struct span fields)
{
    const uint64_t clone_thread = 0x10000;
    struct mention child;
    struct span flags;
    if (!take_text(&fields, "pid=") || !take_number(&fields, &child.tid) ||
        !take_text(&fields, " comm=") || !take_until(&fields, " clone_flags=", &child.name) ||
        !take_until(&fields, " ", &flags))
        return false;
    importer->has_new_task = true;
    bool is_thread = g_ascii_strtoull(flags.at, NULL, 16) & clone_thread;
    int32_t parent_pid =
        importer_see_thread(importer, line->tid, (struct span){0}, 0, PRIO_UNKNOWN)->pid;
    put_start(importer, line, &child, is_thread ? parent_pid : (int32_t)child.tid, line->tid);
    return true;
}

/* "... child_comm=bash child_pid=12", or in 2.6.32 "parent bash:11  child bash:12". */
static bool take_fork(struct importer *importer, const struct line *line, struct span fields)
{
    struct mention child;
    if (!take_last_number(&fields, &child.tid, false) ||
        !(take_last_text(&fields, " child_pid=")
              ? take_after_last(&fields, " child_comm=", &child.name)
              : take_last_text(&fields, ":") && take_after_last(&fields, "  child ", &child.name)))
        return false;
    if (!importer->has_new_task)
        put_start(importer, line, &child, (int32_t)child.tid, line->tid);
    return true;
}

static bool take_exit(struct importer *importer, const struct line *line, struct span fields)
{
    struct mention gone;
    if (!take_mention(&fields, &gone))
        return false;
    struct event event =
        event_make(KIND_THREAD_EXIT, importer->now_ns, line->cpu, (int32_t)gone.tid);
    importer_see_thread(importer, gone.tid, gone.name, 0, PRIO_UNKNOWN)->exited = true;
    importer_put(importer, &event, 0);
    return true;
}

/* "irq=24 name=eth0" (2.6.32: "handler="); "vec=3 [action=NET_RX]" (2.6.32: "softirq=3 action=").
 */
static bool take_irq(struct importer *importer, const struct line *line, struct span fields,
                     enum kind kind)
{
    struct event event = importer_event(importer, line, KIND_IRQ_NAME);
    struct span key;
    int64_t number;
    if (!take_until(&fields, "=", &key) || !take_number(&fields, &number) || number < 0 ||
        number >= IRQ_SOFT)
        return false;
    bool soft = !span_is(key, "irq");
    uint64_t irq = event.as.irq_name.irq = (uint64_t)number + (soft ? IRQ_SOFT : 0);
    if (kind == KIND_IRQ_ENTER && !idmap_get(&importer->named_irqs, irq) &&
        take_until(&fields, "=", &key)) {
        take_last_text(&fields, soft ? "]" : "");
        g_autofree char *name =
            g_strdup_printf("%s%.*s", soft ? "softirq " : "", (int)span_size(fields), fields.at);
        event_set_text(&event, name);
        importer_put(importer, &event, 0);
        idmap_put(&importer->named_irqs, irq, importer);
    }
    event = importer_event(importer, line, kind);
    event.as.irq_enter.irq = irq;
    importer_put(importer, &event, EVENTS_IRQS);
    return true;
}

static bool take_irq_enter(struct importer *importer, const struct line *line, struct span fields)
{
    return take_irq(importer, line, fields, KIND_IRQ_ENTER);
}

static bool take_irq_exit(struct importer *importer, const struct line *line, struct span fields)
{
    return take_irq(importer, line, fields, KIND_IRQ_EXIT);
}

static bool put_text(struct importer *importer, struct event event, struct span text)
{
    event_set_data(&event, text.at, span_size(text));
    importer_put(importer, &event, 0);
    return true;
}

/* What a program wrote to trace_marker. Android's forms are "B|PID|NAME", "E" and "C|PID|NAME|N".
 */
static bool take_marker(struct importer *importer, const struct line *line, struct span fields)
{
    struct imported_thread *thread =
        importer_see_thread(importer, line->tid, (struct span){0}, 0, PRIO_UNKNOWN);
    struct event event = importer_event(importer, line, KIND_MARK);
    take_text(&fields, "tracing_mark_write: "); /* trace-cmd calls the event "print" */
    struct span rest = fields;
    int64_t pid;
    if (span_is(rest, "E") || take_text(&rest, "E|")) {
        if (!thread->span_depth)
            return true; /* it began before the capture */
        event.kind = KIND_SPAN_END;
        event.as.span_end.depth = --thread->span_depth;
        return put_text(importer, event, (struct span){0});
    }
    bool begins = take_text(&rest, "B|");
    if (!(begins || take_text(&rest, "C|")) || !take_number(&rest, &pid) || !take_text(&rest, "|"))
        return put_text(importer, event, fields);
    if (begins) {
        event.kind = KIND_SPAN_BEGIN;
        event.as.span_begin.depth = thread->span_depth++;
        importer_see_thread(importer, line->tid, (struct span){0}, (int32_t)pid, PRIO_UNKNOWN);
    } else if (take_last_number(&rest, &event.as.counter.value, true) &&
               take_last_text(&rest, "|")) {
        event.kind = KIND_COUNTER;
    }
    return put_text(importer, event, event.kind == KIND_MARK ? fields : rest);
}

/* These say nothing that the switches and wakeups do not. */
static bool take_implied(struct importer *importer, const struct line *line, struct span fields)
{
    (void)importer;
    (void)line;
    (void)fields;
    return true;
}

#define ROW(name, take)              \
    {                                \
        name, sizeof(name) - 1, take \
    }
static const struct {
    const char *name;
    size_t size;
    bool (*take)(struct importer *importer, const struct line *line, struct span fields);
} known_events[] = {
    ROW("sched_switch", take_switch),
    ROW("sched_waking", take_waking),
    ROW("sched_wakeup", take_wakeup),
    ROW("sched_stat_runtime", take_implied),
    ROW("sched_wakeup_new", take_new_wakeup),
    ROW("irq_handler_entry", take_irq_enter),
    ROW("irq_handler_exit", take_irq_exit),
    ROW("softirq_entry", take_irq_enter),
    ROW("softirq_exit", take_irq_exit),
    ROW("task_newtask", take_new_task),
    ROW("sched_process_fork", take_fork),
    ROW("sched_process_exit", take_exit),
    ROW("tracing_mark_write", take_marker),
    ROW("print", take_marker),
    ROW("0", take_marker), /* its caller's name, where the kernel hides addresses */
    ROW("sched_stat_wait", take_implied),
    ROW("sched_stat_sleep", take_implied),
    ROW("sched_migrate_task", take_implied),
};

bool import_trace_event(struct importer *importer, const struct line *line, struct span name,
                        struct span fields)
{
    for (size_t i = 0; i < COUNT_OF(known_events); i++)
        if (known_events[i].size == span_size(name) &&
            memcmp(known_events[i].name, name.at, span_size(name)) == 0)
            return known_events[i].take(importer, line, fields);
    return put_text(importer, importer_event(importer, line, KIND_MARK),
                    (struct span){name.at, line->rest.end});
}

void import_survey_line(struct state_survey *survey, struct span text)
{
    struct span before;
    struct mention first;
    struct mention next;
    struct printed_state state;
    if (take_until(&text, "sched_switch: ", &before)) {
        if (parse_switch(span_trimmed(text), &first, &state, &next))
            state_survey_switch(survey, first.tid, state.text, next.tid);
    } else if (take_until(&text, "sched_waking: ", &before) ||
               take_until(&text, "sched_wakeup: ", &before)) {
        text = span_trimmed(text);
        if (take_mention(&text, &first))
            state_survey_wakeup(survey, first.tid);
    }
}

/* "  123:120:S" */
static bool take_tracer_mention(struct span *text, struct mention *mention, struct span *state)
{
    *text = span_trimmed(*text);
    if (!take_number(text, &mention->tid) || !take_text(text, ":"))
        return false;
    *text = span_trimmed(*text);
    if (!take_number(text, &mention->prio) || !take_text(text, ":") || !span_size(*text))
        return false;
    *state = (struct span){text->at, text->at + 1};
    *text = span_trimmed((struct span){state->end, text->end});
    return true;
}

/* "123:120:S ==> [000]    45:120:R name", with "+" in place of the arrow for a wakeup. */
bool import_tracer_line(struct importer *importer, const struct line *line)
{
    struct span text = line->rest;
    struct mention current = {0};
    struct mention other;
    struct span state;
    struct span unused;
    if (!span_size(text) || !is_digit(*text.at) || !take_tracer_mention(&text, &current, &state))
        return false;
    bool switches = take_text(&text, "==>");
    if (!switches && !take_text(&text, "+"))
        return false;
    if (take_text(&text, " ["))
        take_until(&text, "]", &unused);
    if (!take_tracer_mention(&text, &other, &unused))
        return false;
    other.name = text;
    if (switches)
        put_switch(importer, line, &current, (struct printed_state){.text = state}, &other);
    else
        put_wakeup(importer, line, &other);
    return true;
}
