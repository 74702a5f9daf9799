/* An entry's runs fill the free room back from its update. They are certain if that breaks them as
 * often as the kernel counted, and nothing else would. */
#include "resolve/solver/entry.h"

#define MOST_BREAKS 32
#define MOST_MOVES_TRIED 32

/* One way to lay the entry out. */
struct fitting {
    const struct ledger_entry *entry;
    GPtrArray *lanes;
    uint64_t earliest_ns, since_ns;
    struct solved_stint stints[MOST_BREAKS + 1]; /* the last first */
    unsigned count, breaks;
    uint64_t rest_ns;
    uint64_t inherited_error_ns; /* of the stints that it was laid around */
    bool has_moved, is_guess;
};

static struct solved_stint stint_of(const struct ledger_entry *entry, int cpu, uint64_t begin_ns,
                                    uint64_t end_ns)
{
    return (struct solved_stint){.tid = entry->of.tid,
                                 .pid = entry->of.pid,
                                 .prio = entry->of.prio,
                                 .cpu = cpu,
                                 .begin_ns = begin_ns,
                                 .end_ns = end_ns,
                                 .left_in = STATE_READY};
}

/* The most by which an edge can be out when only the entry's bounds are known. */
static uint64_t doubt_at(const struct ledger_entry *entry, uint64_t time_ns)
{
    return MAX(distance_ns(time_ns, entry->earliest_ns), distance_ns(time_ns, entry->latest_ns));
}

/* Takes the room on `cpu` before `at_ns`. Any switch brings a thread's record up to date, so what
 * the former reading missed cannot lie before a stint that had begun by then. */
static void fit_back(struct fitting *fitting, int cpu, uint64_t at_ns)
{
    const struct ledger_entry *entry = fitting->entry;
    const GArray *lane = fitting->lanes->pdata[cpu];
    struct lane_room room = lane_room(lane, at_ns - 1);
    for (unsigned rooms = fitting->count; rooms <= MOST_BREAKS; rooms++) {
        uint64_t begin_ns = MAX(room.begin_ns, fitting->earliest_ns);
        uint64_t end_ns = MIN(room.end_ns, at_ns);
        if (end_ns >= begin_ns + MIN(fitting->rest_ns, CRUMB_NS)) {
            fitting->breaks += fitting->count || !entry_agrees(entry, end_ns, entry->of.left_ns);
            at_ns = end_ns - MIN(fitting->rest_ns, end_ns - begin_ns);
            fitting->rest_ns -= end_ns - at_ns;
            fitting->stints[fitting->count++] = stint_of(entry, cpu, at_ns, end_ns);
            if (fitting->rest_ns <= SNAP_NS)
                fitting->rest_ns = 0;
        }
        if (!fitting->rest_ns || !room.before || room.begin_ns <= fitting->earliest_ns)
            return;
        uint64_t error_ns = MAX(room.before->begin_error_ns, room.before->end_error_ns);
        if (room.before->begin_ns + error_ns <= fitting->since_ns)
            return;
        fitting->inherited_error_ns = MAX(fitting->inherited_error_ns, error_ns);
        room = lane_room_before(lane, room);
    }
}

/* The kernel moves a running thread by preempting it with one of its own, at the top priority. */
static bool is_mover(const struct solved_stint *stint)
{
    return stint->pid && stint->prio <= 0 && stint->end_ns - stint->begin_ns < 2 * SNAP_NS;
}

/* Fits the entry as if `preemptor` had driven the thread to the CPU that it is on now. */
static struct fitting fit_moved(const struct fitting *start, const struct solved_stint *preemptor)
{
    const struct thread_share *of = &start->entry->of;
    struct fitting fitting = *start;
    fitting.is_guess = !is_mover(preemptor);
    fitting.earliest_ns =
        MAX(start->earliest_ns, fitting.is_guess ? preemptor->begin_ns : preemptor->end_ns);
    fit_back(&fitting, of->cpu, of->left_ns);
    fitting.earliest_ns = start->earliest_ns;
    fitting.has_moved = fitting.rest_ns;
    if (fitting.has_moved)
        fit_back(&fitting, preemptor->cpu, preemptor->begin_ns);
    return fitting;
}

/* Less is likelier. */
static unsigned flaws_of(const struct fitting *fitting, unsigned breaks)
{
    return (fitting->rest_ns ? 16 : 0) + (fitting->breaks > breaks ? 8 : 0) +
           (fitting->breaks < breaks ? 4 : 0) + (fitting->is_guess ? 2 : !fitting->has_moved);
}

/* Tries as the preemptor each stint on another CPU that has room before it. */
static void try_moves(const struct fitting *start, unsigned breaks, struct fitting *best)
{
    const struct thread_share *of = &start->entry->of;
    unsigned tries = MOST_MOVES_TRIED;
    bool has_rival = false;
    for (int cpu = 0; cpu < (int)start->lanes->len; cpu++) {
        const GArray *lane = start->lanes->pdata[cpu];
        struct lane_room room = lane_room(lane, of->left_ns);
        while (cpu != of->cpu && tries && room.before && room.before->begin_ns > start->since_ns) {
            room = lane_room_before(lane, room);
            tries--;
            if (room.end_ns - room.begin_ns < CRUMB_NS)
                continue;
            struct fitting moved = fit_moved(start, room.after);
            if (moved.has_moved && flaws_of(&moved, breaks) < flaws_of(best, breaks))
                *best = moved;
            else
                has_rival |= moved.has_moved && !moved.rest_ns && moved.breaks == breaks;
        }
    }
    best->is_guess |= has_rival && !best->has_moved;
}

static struct fitting fit(const struct fitting *start, unsigned breaks)
{
    const struct ledger_entry *entry = start->entry;
    struct fitting best = *start;
    fit_back(&best, entry->of.cpu, entry->of.left_ns);
    if (entry->may_have_moved && breaks > start->breaks)
        try_moves(start, breaks, &best);
    if (best.rest_ns) { /* so some guess was wrong, and any room is better than none */
        best = *start;
        best.since_ns = 0;
        best.is_guess = true;
        fit_back(&best, entry->of.cpu, entry->latest_ns);
    }
    return best;
}

/* A thread that was runnable at the former update has the first room on its CPU after that, unless
 * it has left by then. The room is empty if there is none. */
static struct lane_room room_for_first_run(const struct fitting *start)
{
    const struct ledger_entry *entry = start->entry;
    const GArray *lane = start->lanes->pdata[entry->former.cpu];
    uint64_t at_ns = MAX(entry->former.time_ns, start->earliest_ns);
    for (unsigned rooms = 0; entry->former.time_ns && rooms < MOST_BREAKS; rooms++) {
        struct lane_room room = lane_room(lane, at_ns);
        room.begin_ns = MAX(room.begin_ns, at_ns);
        room.end_ns = MIN(room.end_ns, entry->latest_ns);
        if (room.end_ns > room.begin_ns && !entry_agrees(entry, room.begin_ns, room.end_ns))
            return room;
        if (!room.after)
            break;
        at_ns = room.after->end_ns;
    }
    return (struct lane_room){0};
}

/* The first run ended in a sleep, or in a move. A move follows a preemption, so the next stint
 * shows when. */
static void place_first_run(struct fitting *start, struct lane_room room, bool slept)
{
    const struct ledger_entry *entry = start->entry;
    const struct thread_share *of = &entry->of;
    uint64_t room_ns = room.end_ns - room.begin_ns;
    uint64_t run_ns = MIN(room_ns, of->run_ns);
    struct solved_stint first = stint_of(entry, entry->former.cpu, room.begin_ns, 0);
    first.begin_error_ns = entry->former.error_ns;
    if (!entry->is_anchored && of->sleeps + of->preemptions == 1) {
        first.end_error_ns = entry->former.error_ns;
        first.left_in = of->after;
    } else if (!slept && room.after && room.after->begin_ns == room.end_ns &&
               entry_agrees(entry, room_ns, run_ns)) {
        first.end_error_ns = room.after->begin_error_ns;
    } else {
        /* Another stint most likely began as this one ended. */
        run_ns = room.after && room_ns < of->run_ns ? room_ns : MIN(run_ns, of->run_ns / 2);
        first.end_error_ns = doubt_at(entry, first.begin_ns + run_ns);
        first.left_in = slept ? STATE_SLEEPING : STATE_READY;
    }
    first.end_ns = first.begin_ns + run_ns;
    lane_add(start->lanes->pdata[first.cpu], &first);
    start->inherited_error_ns = first.end_error_ns;
    start->earliest_ns = first.end_ns;
    start->rest_ns -= run_ns;
    start->breaks++;
}

/* Whether it has the thread begin later than it could have. */
static bool passes_over(const struct fitting *fitting, struct lane_room room)
{
    if (!fitting->count || fitting->rest_ns)
        return true;
    uint64_t begin_ns = fitting->stints[fitting->count - 1].begin_ns;
    return begin_ns > room.begin_ns && !entry_agrees(fitting->entry, begin_ns, room.begin_ns);
}

/* Shows a switch that was counted but cannot be placed, as a moment of unknown time. */
static void add_with_break(GArray *lane, const struct ledger_entry *entry,
                           struct solved_stint stint, bool slept)
{
    struct solved_stint first = stint;
    struct solved_stint between = {.tid = TID_UNKNOWN, .cpu = stint.cpu, .left_in = STATE_READY};
    first.end_ns = between.begin_ns = stint.begin_ns / 2 + stint.end_ns / 2;
    stint.begin_ns = between.end_ns = between.begin_ns + 1;
    first.end_error_ns = stint.begin_error_ns = doubt_at(entry, first.end_ns);
    first.left_in = slept ? STATE_SLEEPING : STATE_READY;
    lane_add(lane, &first);
    lane_add(lane, &between);
    lane_add(lane, &stint);
}

static void bound_errors(struct fitting *fitting, bool is_sure)
{
    const struct ledger_entry *entry = fitting->entry;
    uint64_t error_ns = MAX(entry->of.left_error_ns, fitting->inherited_error_ns);
    for (unsigned i = 0; i < fitting->count; i++) {
        struct solved_stint *stint = &fitting->stints[i];
        stint->begin_error_ns = MAX(error_ns, is_sure ? 0 : doubt_at(entry, stint->begin_ns));
        stint->end_error_ns = MAX(error_ns, is_sure ? 0 : doubt_at(entry, stint->end_ns));
        if (i == 0 && entry->is_anchored && entry_agrees(entry, stint->end_ns, entry->of.left_ns))
            stint->end_error_ns = entry->of.left_error_ns;
    }
}

void entry_place(const struct ledger_entry *entry, bool departed, GPtrArray *lanes,
                 uint64_t open_ns)
{
    const struct thread_share *of = &entry->of;
    bool ends_asleep = departed && of->sleeps && (of->after != STATE_READY || !of->preemptions);
    bool slept_within = of->sleeps > ends_asleep;
    unsigned breaks = MAX(of->sleeps + of->preemptions, (unsigned)departed) - departed;
    struct fitting start = {.entry = entry,
                            .lanes = lanes,
                            .earliest_ns = MAX(entry->earliest_ns, open_ns),
                            .since_ns = entry->since_ns,
                            .rest_ns = of->run_ns};
    struct fitting fitting = fit(&start, breaks);
    struct lane_room room = room_for_first_run(&start);
    bool may_have_left = breaks && (slept_within || entry->may_have_moved);
    if (room.end_ns && (!entry->is_anchored || (may_have_left && passes_over(&fitting, room)))) {
        place_first_run(&start, room, slept_within);
        if (start.rest_ns <= SNAP_NS)
            return;
        fitting = fit(&start, breaks);
    }
    bound_errors(&fitting, entry->is_anchored && !slept_within && !fitting.is_guess &&
                               fitting.breaks == breaks);
    if (ends_asleep)
        fitting.stints[0].left_in = of->after == STATE_READY ? STATE_SLEEPING : of->after;
    for (unsigned i = 0; i < fitting.count; i++) {
        const struct solved_stint *stint = &fitting.stints[i];
        if (i == 0 && fitting.breaks < breaks && stint->end_ns - stint->begin_ns > CRUMB_NS)
            add_with_break(lanes->pdata[stint->cpu], entry, *stint, slept_within);
        else
            lane_add(lanes->pdata[stint->cpu], stint);
    }
}
