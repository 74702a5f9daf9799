/* Fills an interval whose order cannot be searched for: it is too busy, its facts contradict each
 * other, or the ledger has placed a part of it. Each thread gets its time, the surest first. */
#include "resolve/solver/lane.h"

struct packing {
    GArray *lane;
    uint64_t opens_ns, closes_ns;
};

static uint64_t known_end_ns(const struct packing *packing, const struct thread_share *share)
{
    return share->is_tail ? packing->closes_ns : MIN(share->left_ns, packing->closes_ns);
}

static struct lane_room clipped(const struct packing *packing, struct lane_room room)
{
    room.begin_ns = MAX(room.begin_ns, packing->opens_ns);
    room.end_ns = MIN(room.end_ns, packing->closes_ns);
    return room;
}

static void add(struct packing *packing, struct thread_share *share, uint64_t begin_ns,
                uint64_t end_ns)
{
    struct solved_stint stint = {.share = share,
                                 .tid = share->tid,
                                 .begin_ns = begin_ns,
                                 .end_ns = end_ns,
                                 .left_in = STATE_READY,
                                 .needs_errors = true};
    lane_add(packing->lane, &stint);
}

/* Each of the two takes free room from `at_ns`, and returns what did not fit. Crumbs of room would
 * show as runs that never were, so they are passed over. */
static uint64_t pack_backwards(struct packing *packing, struct thread_share *share, uint64_t at_ns,
                               uint64_t rest_ns)
{
    uint64_t least_ns = MIN(rest_ns, CRUMB_NS);
    while (rest_ns && rest_ns >= least_ns && at_ns > packing->opens_ns) {
        struct lane_room room = clipped(packing, lane_room(packing->lane, at_ns - 1));
        uint64_t end_ns = MIN(room.end_ns, at_ns);
        at_ns = room.before ? room.before->begin_ns : packing->opens_ns;
        if (end_ns >= room.begin_ns + least_ns) {
            uint64_t taken_ns = MIN(rest_ns, end_ns - room.begin_ns);
            add(packing, share, end_ns - taken_ns, end_ns);
            rest_ns -= taken_ns;
        }
    }
    return rest_ns;
}

static uint64_t pack_forwards(struct packing *packing, struct thread_share *share, uint64_t at_ns,
                              uint64_t rest_ns)
{
    uint64_t least_ns = MIN(rest_ns, CRUMB_NS);
    while (rest_ns && rest_ns >= least_ns && at_ns < packing->closes_ns) {
        struct lane_room room = clipped(packing, lane_room(packing->lane, at_ns));
        uint64_t begin_ns = MAX(room.begin_ns, at_ns);
        at_ns = room.after ? room.after->end_ns : packing->closes_ns;
        if (room.end_ns >= begin_ns + least_ns) {
            uint64_t taken_ns = MIN(rest_ns, room.end_ns - begin_ns);
            add(packing, share, begin_ns, begin_ns + taken_ns);
            rest_ns -= taken_ns;
        }
    }
    return rest_ns;
}

/* How much of a thread's time is known to lie just before its end. */
static uint64_t last_stint_ns(const struct thread_share *share)
{
    if (!share->left_ns || !share->counted)
        return 0;
    return share->sleeps + share->preemptions == 1 ? share->run_ns
                                                   : MIN(share->last_stint_ns, share->run_ns);
}

static gint by_sureness(gconstpointer one, gconstpointer other, gpointer packing)
{
    const struct thread_share *a = *(struct thread_share *const *)one;
    const struct thread_share *b = *(struct thread_share *const *)other;
    uint64_t a_ns = known_end_ns(packing, a) - 1; /* so that those without an end come last */
    uint64_t b_ns = known_end_ns(packing, b) - 1;
    if (a_ns != b_ns)
        return a_ns < b_ns ? -1 : 1;
    if ((a->before == STATE_READY) != (b->before == STATE_READY))
        return a->before == STATE_READY ? -1 : 1;
    return rank_of(a) != rank_of(b) ? rank_of(a) - rank_of(b) : b->is_head - a->is_head;
}

/* A stint that the ledger did not place may be short by what its CPU had not yet counted. */
static void fill_gaps(const struct packing *packing, const struct poll_interval *interval)
{
    GArray *lane = packing->lane;
    for (guint at = 0; at <= lane->len; at++) {
        struct solved_stint *stints = (struct solved_stint *)lane->data;
        struct solved_stint *next = at < lane->len ? &stints[at] : NULL;
        struct solved_stint gap = {.tid = interval_free_tid(interval),
                                   .begin_ns = at ? stints[at - 1].end_ns : packing->opens_ns,
                                   .end_ns = next ? next->begin_ns : packing->closes_ns,
                                   .left_in = STATE_READY};
        if (gap.end_ns <= gap.begin_ns)
            continue;
        uint64_t gap_ns = gap.end_ns - gap.begin_ns;
        bool is_hole = next && next->share && is_ready_throughout(next->share) &&
                       !next->share->sleeps &&
                       ((interval->cpus > 1 && next->needs_errors) ||
                        gap_ns < (next->end_ns - next->begin_ns) / 8);
        if (gap_ns < CRUMB_NS && at > 0) {
            stints[at - 1].end_ns = gap.end_ns;
        } else if (next && (gap_ns < CRUMB_NS || is_hole)) {
            next->begin_ns = gap.begin_ns;
            next->begin_error_ns += is_hole ? gap_ns : 0;
        } else {
            g_array_insert_val(lane, at, gap);
        }
    }
}

void pack_cpu(const struct poll_interval *interval, int cpu, GArray *stints)
{
    struct packing packing = {stints, interval_opens_ns(interval, cpu), interval->end_ns};
    g_autoptr(GPtrArray) shares = g_ptr_array_new();
    ARRAY_EACH (struct solved_stint, placed, interval->placed) {
        placed->share = placed->tid > 0 ? interval_share(interval, placed->tid) : NULL;
        if (placed->cpu == cpu)
            g_array_append_vals(stints, placed, 1);
    }
    ARRAY_EACH (struct thread_share, share, interval->shares)
        if (share->cpu == cpu && share->run_ns)
            g_ptr_array_add(shares, share);
    g_ptr_array_sort_with_data(shares, by_sureness, &packing);
    for (guint i = 0; i < shares->len; i++) {
        struct thread_share *share = shares->pdata[i];
        pack_backwards(&packing, share, known_end_ns(&packing, share), last_stint_ns(share));
    }
    for (guint i = 0; i < shares->len; i++) {
        struct thread_share *share = shares->pdata[i];
        uint64_t end_ns = known_end_ns(&packing, share);
        uint64_t rest_ns = share->run_ns - last_stint_ns(share);
        if (!end_ns && share->before != STATE_READY)
            end_ns = share->after == STATE_READY
                         ? packing.closes_ns
                         : MIN(packing.opens_ns / 2 + packing.closes_ns / 2 + rest_ns / 2,
                               packing.closes_ns);
        if (share->before != STATE_READY || !last_stint_ns(share))
            rest_ns = pack_backwards(&packing, share, end_ns, rest_ns);
        pack_forwards(&packing, share, packing.opens_ns, rest_ns);
    }
    fill_gaps(&packing, interval);
}
