#include "cli/reading.h"
#include "text/escape.h"
#include "text/labels.h"
#include "text/printer.h"

enum {
    NAME_WIDTH = 16,
    PRIORITY_WIDTH = 8
};

/* A thread's part of a line, made again only when its name or priority changes. */
struct party {
    GString *text;
    char name[THREAD_NAME_SIZE];
    int prio;
    uint8_t policy;
};

/* The poller's stint on one CPU, while it is held back. */
struct held_poll {
    struct event begin;
    const struct thread *interrupted; /* NULL if none is held */
};

static bool shows_polls;

static const struct option_spec options[] = {
    {"polls", 0, OPTION_FLAG, &shows_polls, NULL, "In text, list stint's own polls too"},
    {0},
};

struct switch_listing {
    struct reading *reading;
    GArray *parties[2]; /* as the one who leaves and the one who comes, by thread index */
    uint64_t count;
    GArray *held; /* of struct held_poll, by CPU; NULL if polls are listed */
    uint64_t folded;
    struct printer out;
};

static void describe(const struct switch_listing *listing, struct party *party, int32_t tid,
                     bool is_next)
{
    const char *side = is_next ? "next" : "prev";
    g_autofree char *prio = party->prio == PRIO_UNKNOWN ? NULL : g_strdup_printf("%d", party->prio);
    g_autofree char *name = NULL;
    switch (listing->reading->format) {
    case FORMAT_CSV:
        name = escape_csv(party->name);
        g_string_printf(party->text, ",%d,%s,%s", tid, name, prio ? prio : "");
        break;
    case FORMAT_JSON:
        name = escape_json(party->name);
        g_string_printf(party->text, ",\"%s_tid\":%d,\"%s_name\":%s,\"%s_prio\":%s", side, tid,
                        side, name, side, prio ? prio : "null");
        break;
    case FORMAT_TEXT:
        name = escape_line(party->name);
        g_string_printf(party->text, "  %s%*s %7d %-*s", name,
                        MAX(NAME_WIDTH - line_width(name), 0), "", tid,
                        is_next ? 0 : PRIORITY_WIDTH,
                        tid > 0 ? priority_label(party->policy, party->prio).text : "");
        if (is_next)
            g_string_truncate(party->text, strlen(g_strchomp(party->text->str)));
        break;
    }
}

static void print_party(struct switch_listing *listing, const struct thread *thread, int prio,
                        bool is_next)
{
    const struct thread_now *now = state_of(&listing->reading->pass.state, thread);
    struct party *party = thread_item(listing->parties[is_next], thread, sizeof *party);
    if (prio == PRIO_UNKNOWN)
        prio = now->base_prio;
    if (!party->text || party->prio != prio || party->policy != now->policy ||
        strcmp(party->name, now->name) != 0) {
        party->text = party->text ? party->text : g_string_new(NULL);
        party->prio = prio;
        party->policy = now->policy;
        memcpy(party->name, now->name, sizeof party->name);
        describe(listing, party, thread->tid, is_next);
    }
    print_bytes(&listing->out, party->text->str, party->text->len);
}

static void print_when(struct switch_listing *listing, const struct event *event)
{
    struct printer *out = &listing->out;
    enum output_format format = listing->reading->format;
    if (format == FORMAT_TEXT) {
        print_fixed(out, (int64_t)(event->time_ns - listing->reading->trace->begin_ns) / 1000, 6,
                    12);
        print_fixed(out, MAX(event->cpu, 0), 0, 4);
        return;
    }
    if (format == FORMAT_JSON)
        print_text(out, listing->count ? ",\n{\"time_ns\":" : "\n{\"time_ns\":");
    print_number(out, (int64_t)event->time_ns);
    print_text(out, format == FORMAT_JSON ? ",\"cpu\":" : ",");
    print_number(out, MAX(event->cpu, 0));
}

static void print_switch(struct switch_listing *listing, const struct event *event,
                         const struct thread *prev, const struct thread *next)
{
    static const char *const before_state[] = {" ", ",\"prev_state\":\"", ","};
    static const char *const after_state[] = {" ->", "\"", ""};
    static const char *const before_uncertainty[] = {"  +-", ",\"uncertainty_ns\":", ","};
    static const char *const ends[] = {"\n", "}", "\n"};
    struct printer *out = &listing->out;
    enum output_format format = listing->reading->format;
    uint64_t uncertainty_ns = event->as.sched_switch.uncertainty_ns;
    print_when(listing, event);
    print_party(listing, prev, (int16_t)event->as.sched_switch.prev_prio, false);
    print_text(out, before_state[format]);
    print_char(out, state_letter((enum thread_state)event->as.sched_switch.prev_state));
    print_text(out, after_state[format]);
    print_party(listing, next, (int16_t)event->as.sched_switch.next_prio, true);
    if (format != FORMAT_TEXT || uncertainty_ns)
        print_text(out, before_uncertainty[format]);
    if (format != FORMAT_TEXT)
        print_number(out, (int64_t)uncertainty_ns);
    else if (uncertainty_ns)
        print_text(out, duration_label(uncertainty_ns).text);
    print_text(out, ends[format]);
    listing->count++;
}

/* The solver gives a priority to every thread that a poll saw, and so to all but the poller. */
static bool is_poll(const struct event *event, const struct thread *next)
{
    return event->as.sched_switch.flags & SWITCH_INFERRED && next->flags & THREAD_RECORDER &&
           (int16_t)event->as.sched_switch.next_prio == PRIO_UNKNOWN;
}

/* Leaves out the two switches of a poll. If another thread has the CPU after it than before, they
 * become one switch between those two. Returns whether `event`, as changed, is to be listed. */
static bool fold_poll(struct switch_listing *listing, struct event *event,
                      const struct thread **prev, const struct thread *next)
{
    guint cpu = (guint)MAX(event->cpu, 0);
    if (cpu >= listing->held->len)
        g_array_set_size(listing->held, cpu + 1);
    struct held_poll *held = &g_array_index(listing->held, struct held_poll, cpu);
    if (!held->interrupted) {
        if (is_poll(event, next))
            *held = (struct held_poll){*event, *prev};
        listing->folded += held->interrupted != NULL;
        return !held->interrupted;
    }
    event->as.sched_switch.prev_state = held->begin.as.sched_switch.prev_state;
    event->as.sched_switch.prev_prio = held->begin.as.sched_switch.prev_prio;
    *prev = held->interrupted;
    held->interrupted = NULL;
    return *prev != next;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct switch_listing *listing = self;
    struct reading *reading = listing->reading;
    if (event->time_ns < reading->selection.begin_ns)
        return;
    if (event->kind == KIND_SWITCH) {
        const struct thread *next =
            state_thread(&reading->pass.state, event->as.sched_switch.next_tid);
        struct event folded;
        if (listing->held && event->as.sched_switch.flags & SWITCH_INFERRED) {
            folded = *event;
            event = &folded;
            if (!fold_poll(listing, &folded, &thread, next))
                return;
            selected = selection_has_thread(&reading->selection, thread);
        }
        if (selected || selection_has_thread(&reading->selection, next))
            print_switch(listing, event, thread, next);
    } else if (reading->format == FORMAT_TEXT && event->as.loss.classes & EVENTS_SWITCHES) {
        print_when(listing, event);
        print_text(&listing->out, "  -- events were lost in the last ");
        print_text(&listing->out, duration_label(event->as.loss.gap_ns).text);
        print_text(&listing->out, " --\n");
    }
}

static void clear_party(gpointer party)
{
    if (((struct party *)party)->text)
        g_string_free(((struct party *)party)->text, true);
}

static int run(char **operands)
{
    static const uint8_t kinds[] = {KIND_SWITCH, KIND_LOSS, 0};
    static const char *const heads[] = {
        [FORMAT_TEXT] = "    TIME (s) CPU  FROM                 TID PRIORITY STATE TO"
                        "                   TID PRIORITY\n",
        [FORMAT_JSON] = "{\"switches\":[",
        [FORMAT_CSV] = "time_ns,cpu,prev_tid,prev_name,prev_prio,prev_state,next_tid,next_name,"
                       "next_prio,uncertainty_ns\n",
    };
    struct reading reading;
    int status = reading_open(&reading, operands[0], EVENTS_SWITCHES);
    if (status)
        return status;
    g_autofree struct switch_listing *listing = g_new0(struct switch_listing, 1);
    listing->reading = &reading;
    listing->out.stream = stdout;
    for (size_t i = 0; i < COUNT_OF(listing->parties); i++) {
        listing->parties[i] = g_array_new(false, true, sizeof(struct party));
        g_array_set_clear_func(listing->parties[i], clear_party);
    }
    if (reading.format == FORMAT_TEXT && !shows_polls)
        listing->held = g_array_new(false, true, sizeof(struct held_poll));
    reading_will_list(&reading);
    print_text(&listing->out, heads[reading.format]);
    pass_add(&reading.pass, (struct visitor){.self = listing, .kinds = kinds, .event = take_event});
    pass_run(&reading.pass);
    print_text(&listing->out, reading.format == FORMAT_JSON ? "\n]}\n" : "");
    if (listing->folded) {
        print_number(&listing->out, (int64_t)listing->folded);
        print_text(&listing->out, " of stint's own polls are left out; --polls lists them.\n");
    }
    printer_flush(&listing->out);
    if (listing->held)
        g_array_unref(listing->held);
    for (size_t i = 0; i < COUNT_OF(listing->parties); i++)
        g_array_unref(listing->parties[i]);
    return reading_close(&reading, EXIT_SUCCESS);
}

static void add_options(struct option_tables *tables)
{
    options_add(tables, options);
    reading_options_add(tables);
}

const struct command command_switches = {
    .name = "switches",
    .operands = "[FILE]",
    .summary = "List every context switch.",
    .details = "The state is the one that a thread left in: R ready, S sleeping, D blocked in the "
               "kernel, T stopped, X dead, ? not seen. A time that was inferred shows its "
               "uncertainty. JSON and CSV have the target's CLOCK_MONOTONIC in nanoseconds, and "
               "the kernel's own priorities, where less is more urgent.",
    .examples = "stint switches --thread encoder --from 4.1s --to 4.2s\n"
                "stint switches --format csv > switches.csv",
    .rank = 30,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};
