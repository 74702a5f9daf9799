#include "resolve/solver/ledger.h"

#include "resolve/solver/entry.h"

/* A trace is not trusted, and this bounds the work that one record can cause. */
#define MOST_STINTS 8192

struct ledger {
    GPtrArray *lanes;
    GHashTable *runnable; /* tid to struct record_update */
    GSequence *broken;    /* entries of several runs, by their ends */
    uint64_t filled_ns;
};

struct ledger *ledger_new(int cpus)
{
    struct ledger *ledger = g_new0(struct ledger, 1);
    ledger->lanes = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    ledger->runnable = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    ledger->broken = g_sequence_new(g_free);
    while (cpus-- > 0)
        g_ptr_array_add(ledger->lanes, g_array_new(false, false, sizeof(struct solved_stint)));
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    g_ptr_array_unref(ledger->lanes);
    g_hash_table_unref(ledger->runnable);
    g_sequence_free(ledger->broken);
    g_free(ledger);
}

static GArray *lane_of(const struct ledger *ledger, int cpu)
{
    return ledger->lanes->pdata[cpu];
}

static gint by_end(gconstpointer one, gconstpointer other, gpointer unused)
{
    uint64_t one_ns = ((const struct ledger_entry *)one)->of.left_ns;
    uint64_t other_ns = ((const struct ledger_entry *)other)->of.left_ns;
    (void)unused;
    return one_ns < other_ns ? -1 : one_ns > other_ns;
}

/* For a thread whose record does not say when it left, as with real-time threads on Linux 2.6. */
static uint64_t likely_end_ns(const struct run_claim *claim, const struct poll_interval *interval)
{
    const struct thread_share *of = &claim->of;
    const struct thread_share *seen = interval_share(interval, of->tid);
    uint64_t end_ns = claim->since_ns + of->run_ns;
    if (of->after == STATE_READY && of->cpu == interval->end_cpu)
        return interval->end_ns;
    if (seen->before != STATE_READY)
        return end_ns / 2 + interval->end_ns / 2;
    /* It was under way at the poll before. If that was at a tick, it was counted up to there. */
    uint64_t early_ns = MIN(of->run_ns, interval->end_ns - interval->begin_ns) / 2;
    return interval->flags & POLL_AT_TICK ? end_ns : end_ns - early_ns;
}

static struct ledger_entry entry_of(const struct ledger *ledger, const struct run_claim *claim,
                                    const struct poll_interval *interval,
                                    const struct poll_interval *next)
{
    const struct record_update *former =
        g_hash_table_lookup(ledger->runnable, GINT_TO_POINTER(claim->of.tid));
    const struct thread_share *of = &claim->of;
    uint64_t slack_ns = SNAP_NS + of->left_error_ns;
    uint64_t read_ns = interval->end_ns + (next ? MAX(next->own_ns, next->blur_ns) : 0);
    struct ledger_entry entry = {.of = *of,
                                 .former = former ? *former : (struct record_update){0},
                                 .since_ns = claim->since_ns,
                                 .may_have_moved = !claim->has_stayed,
                                 .is_anchored = of->left_ns &&
                                                of->left_ns + slack_ns >= claim->since_ns &&
                                                of->left_ns <= read_ns + slack_ns};
    if (entry.is_anchored) {
        entry.latest_ns = entry.of.left_ns = MIN(of->left_ns, read_ns + SNAP_NS);
    } else {
        entry.latest_ns = read_ns;
        entry.of.left_ns = MIN(likely_end_ns(claim, interval), read_ns);
        entry.of.left_error_ns =
            MAX(distance_ns(entry.of.left_ns, claim->since_ns), read_ns - entry.of.left_ns);
    }
    entry.earliest_ns = former ? former->time_ns - MIN(former->error_ns, former->time_ns)
                               : claim->since_ns - MIN(LONGEST_TICK_NS, claim->since_ns);
    return entry;
}

/* An entry of a single run has only one place, and the others must fit around those. */
static void enter(struct ledger *ledger, const struct ledger_entry *entry,
                  const struct poll_interval *interval)
{
    const struct thread_share *of = &entry->of;
    unsigned switches = of->sleeps + of->preemptions;
    bool departed =
        of->after != STATE_READY ||
        (of->cpu == interval->end_cpu && entry_agrees(entry, of->left_ns, interval->end_ns));
    bool goes_on = entry->former.cpu == of->cpu &&
                   distance_ns(entry->former.time_ns + of->run_ns, of->left_ns) < CRUMB_NS / 2;
    if (entry->is_anchored && (!switches || (switches == 1 && (departed || goes_on))))
        entry_place(entry, switches, ledger->lanes, ledger->filled_ns);
    else
        g_sequence_insert_sorted(ledger->broken, g_memdup2(entry, sizeof *entry), by_end, NULL);

    struct record_update update = {of->left_ns, of->left_error_ns, of->cpu};
    if (of->after == STATE_READY || !switches)
        g_hash_table_insert(ledger->runnable, GINT_TO_POINTER(of->tid),
                            g_memdup2(&update, sizeof update));
    else
        g_hash_table_remove(ledger->runnable, GINT_TO_POINTER(of->tid));
}

static void add_own(struct ledger *ledger, const struct poll_interval *interval)
{
    GArray *lane = lane_of(ledger, interval->own_cpu);
    struct lane_room room = lane_room(lane, interval->begin_ns);
    struct solved_stint own = {.tid = interval->own_tid,
                               .cpu = interval->own_cpu,
                               .begin_ns = MAX(interval->begin_ns, room.begin_ns),
                               .end_ns = MIN(interval->begin_ns + interval->own_ns, room.end_ns)};
    lane_add(lane, &own);
}

void ledger_enter(struct ledger *ledger, struct poll_interval *interval,
                  const struct poll_interval *next)
{
    guint kept = 0;
    if (next)
        add_own(ledger, next);
    ARRAY_EACH (struct run_claim, claim, interval->claims) {
        bool is_full = lane_of(ledger, claim->of.cpu)->len >= MOST_STINTS ||
                       g_sequence_get_length(ledger->broken) >= MOST_STINTS;
        if (!claim->of.counted || claim->missed || is_full) {
            g_array_index(interval->claims, struct run_claim, kept++) = *claim;
            continue;
        }
        struct ledger_entry entry = entry_of(ledger, claim, interval, next);
        enter(ledger, &entry, interval);
    }
    g_array_set_size(interval->claims, kept);
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (share->after == STATE_DEAD)
            g_hash_table_remove(ledger->runnable, GINT_TO_POINTER(share->tid));
}

static void place_broken(struct ledger *ledger, uint64_t until_ns)
{
    while (!g_sequence_is_empty(ledger->broken)) {
        GSequenceIter *first = g_sequence_get_begin_iter(ledger->broken);
        const struct ledger_entry *entry = g_sequence_get(first);
        if (entry->of.left_ns > until_ns)
            return;
        const struct solved_stint *next =
            lane_room(lane_of(ledger, entry->of.cpu), entry->of.left_ns + CRUMB_NS).after;
        bool ran_on = next && next->tid == entry->of.tid &&
                      entry_agrees(entry, next->begin_ns, entry->of.left_ns);
        entry_place(entry, !ran_on, ledger->lanes, ledger->filled_ns);
        g_sequence_remove(first);
    }
}

/* Copies what lies in the interval, and keeps the rest. */
static void cut(GArray *lane, struct poll_interval *interval)
{
    guint done = 0;
    for (; done < lane->len; done++) {
        struct solved_stint *stint = &g_array_index(lane, struct solved_stint, done);
        struct solved_stint part = *stint;
        if (stint->begin_ns >= interval->end_ns)
            break;
        part.begin_ns = MAX(part.begin_ns, interval_opens_ns(interval, part.cpu));
        if (stint->end_ns > interval->end_ns) {
            part.end_ns = stint->begin_ns = interval->end_ns;
            part.end_error_ns = stint->begin_error_ns = 0;
            part.left_in = STATE_READY;
        }
        if (part.tid != interval->own_tid && part.begin_ns < part.end_ns)
            g_array_append_val(interval->placed, part);
        if (stint->end_ns > interval->end_ns)
            break;
    }
    g_array_remove_range(lane, 0, done);
}

static bool is_last_of_thread(const struct poll_interval *interval, const struct solved_stint *part)
{
    ARRAY_EACH (struct solved_stint, other, interval->placed)
        if (other->tid == part->tid && other->end_ns > part->end_ns)
            return false;
    return true;
}

/* A thread is runnable from one of its runs to the next unless it slept, seen by a poll or not. */
static void imply_states(struct poll_interval *interval, struct poll_interval *next)
{
    ARRAY_EACH (struct solved_stint, part, interval->placed) {
        struct thread_share like = {
            .tid = part->tid, .pid = part->pid, .cpu = part->cpu, .prio = part->prio};
        if (part->tid == TID_UNKNOWN || !is_last_of_thread(interval, part))
            continue;
        struct thread_share *share = interval_get_share(interval, &like);
        share->cpu = part->cpu;
        if (share->after != STATE_DEAD && (part->left_in == STATE_READY || !share->is_seen))
            share->after = part->left_in;
    }
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        struct thread_share *later = next ? interval_share(next, share->tid) : NULL;
        if (next && !later && share->after == STATE_READY && next->shares->len < MOST_SHARES)
            later = interval_add_share(next, share);
        if (!later)
            continue;
        later->before = share->after == STATE_READY ? STATE_READY : STATE_SLEEPING;
        later->after = later->is_seen ? later->after : share->after;
    }
}

void ledger_fill(struct ledger *ledger, struct poll_interval *interval, struct poll_interval *next)
{
    place_broken(ledger, interval->end_ns + LEDGER_DELAY_NS / 2);
    for (int cpu = 0; cpu < interval->cpus; cpu++)
        cut(lane_of(ledger, cpu), interval);
    ledger->filled_ns = interval->end_ns;
    imply_states(interval, next);
}
