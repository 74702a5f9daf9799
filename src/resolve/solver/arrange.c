/* Lays out the runs of one interval on one CPU, the surest first, and bounds each edge's error.
 *
 *     poll                                                        poll
 *      |own| front |      | float |      | host | solid |    host   |
 *
 * A solid part is one unbroken run whose end is known, from the kernel or because the poll ended
 * it. A host may have been interrupted, so it fills the room around others, back from its end. A
 * front part was runnable at the start, and a last part kept the recorder waiting. A waiter
 * was runnable at the end, so the CPU was not idle after it. Nothing is known of a float but its
 * length. */
#include "resolve/solver/interval.h"

#define MOST_PARTS_OF_SHARE 4

enum role {
    ROLE_SOLID,
    ROLE_FRONT,
    ROLE_LAST,
    ROLE_HOST,
    ROLE_WAITER,
    ROLE_FLOAT,
};

/* What a thread ran between two sleeps. */
struct part {
    struct share *share; /* NULL for the recorder's other work */
    enum role role;
    uint64_t run_ns;
    uint64_t end_ns; /* 0 if unknown */
    bool is_woken;   /* within the interval */
    bool is_whole;   /* certainly one run of that length */
    bool is_laid;
    uint8_t left_in;
};

struct layout {
    const struct interval *interval;
    uint64_t opens_ns, closes_ns;
    GArray *parts;
    GArray *pieces; /* in order */
};

struct gap {
    uint64_t begin_ns, end_ns;
};

/* The room before piece `at`, or after the last. */
static struct gap gap_at(const struct layout *layout, guint at)
{
    const struct piece *pieces = (const struct piece *)layout->pieces->data;
    return (struct gap){at ? pieces[at - 1].end_ns : layout->opens_ns,
                        at < layout->pieces->len ? pieces[at].begin_ns : layout->closes_ns};
}

static uint64_t room_between(const struct layout *layout, uint64_t from_ns, uint64_t to_ns)
{
    uint64_t room_ns = 0;
    for (guint at = 0; at <= layout->pieces->len; at++) {
        struct gap gap = gap_at(layout, at);
        if (MIN(gap.end_ns, to_ns) > MAX(gap.begin_ns, from_ns))
            room_ns += MIN(gap.end_ns, to_ns) - MAX(gap.begin_ns, from_ns);
    }
    return room_ns;
}

static void add_piece(struct layout *layout, guint at, struct part *part, struct gap place)
{
    struct piece piece = {.share = part->share,
                          .tid = part->share ? part->share->tid : layout->interval->own_tid,
                          .begin_ns = place.begin_ns,
                          .end_ns = place.end_ns,
                          .part = (guint)(part - (struct part *)layout->parts->data) + 1};
    g_array_insert_val(layout->pieces, at, piece);
    part->is_laid = true;
}

/* Each of the two fills free room from `*at_ns` with `rest_ns`, moves `*at_ns` on, and returns what
 * did not fit. Crumbs of room would show as runs that never were, so they are passed over. */
static uint64_t lay_back(struct layout *layout, struct part *part, uint64_t *at_ns,
                         uint64_t rest_ns)
{
    uint64_t least_ns = MIN(rest_ns, CRUMB_NS);
    for (guint at = layout->pieces->len + 1; rest_ns && rest_ns >= least_ns && at-- > 0;) {
        struct gap gap = gap_at(layout, at);
        gap.end_ns = MIN(gap.end_ns, *at_ns);
        if (gap.end_ns < gap.begin_ns + least_ns)
            continue;
        *at_ns = gap.begin_ns = gap.end_ns - MIN(rest_ns, gap.end_ns - gap.begin_ns);
        rest_ns -= gap.end_ns - gap.begin_ns;
        add_piece(layout, at, part, gap);
    }
    return rest_ns;
}

static uint64_t lay_on(struct layout *layout, struct part *part, uint64_t *at_ns, uint64_t rest_ns)
{
    uint64_t least_ns = MIN(rest_ns, CRUMB_NS);
    for (guint at = 0; rest_ns && rest_ns >= least_ns && at <= layout->pieces->len; at++) {
        struct gap gap = gap_at(layout, at);
        gap.begin_ns = MAX(gap.begin_ns, *at_ns);
        if (gap.end_ns < gap.begin_ns + least_ns)
            continue;
        *at_ns = gap.end_ns = gap.begin_ns + MIN(rest_ns, gap.end_ns - gap.begin_ns);
        rest_ns -= gap.end_ns - gap.begin_ns;
        add_piece(layout, at, part, gap);
    }
    return rest_ns;
}

/* The last part of a share has what is known of its end. */
static void finish_part(const struct layout *layout, struct part *part, bool is_unbroken)
{
    const struct share *share = part->share;
    bool slept_and_woke = share->counted && share->sleeps && !share->preemptions && !share->is_tail;
    part->left_in = share->after == STATE_READY && slept_and_woke ? STATE_SLEEPING : share->after;
    if (share->is_tail)
        part->end_ns = layout->closes_ns;
    else if (share->left_ns)
        part->end_ns = CLAMP(share->left_ns, layout->opens_ns + 1, layout->closes_ns);

    if (part->end_ns)
        part->role = is_unbroken ? ROLE_SOLID : ROLE_HOST;
    else if (may_have_delayed(layout->interval, share) &&
             2 * part->run_ns > layout->interval->late_ns)
        part->role = ROLE_LAST;
    else if (part->is_woken && part->left_in == STATE_READY && !share->guessed)
        part->role = ROLE_WAITER;
}

/* The CPU is not idle while a thread wants it, so idle time before its end shows a sleep. */
static bool must_have_slept(const struct layout *layout, const struct share *share)
{
    uint64_t end_ns = share->is_tail ? layout->closes_ns : MIN(share->left_ns, layout->closes_ns);
    return layout->interval->cpus == 1 && share->before == STATE_READY && end_ns &&
           !share->guessed &&
           interval_free_ns(layout->interval, 0) >
               layout->closes_ns - end_ns + MAX(share->run_ns / 8, 4 * SNAP_NS);
}

static void add_parts(struct layout *layout, struct share *share)
{
    unsigned runs = share->counted ? share->sleeps + share->preemptions : 0;
    unsigned count = share->sleeps + (share->after == STATE_READY && share->preemptions);
    count =
        share->counted ? CLAMP(count, 1, MOST_PARTS_OF_SHARE) : 1U + must_have_slept(layout, share);
    for (unsigned i = 0; i < count; i++) {
        struct part part = {.share = share,
                            .run_ns = MAX(share->run_ns / count, 1),
                            .is_woken = i > 0 || share->before != STATE_READY,
                            .is_whole = runs == 1 && !share->guessed,
                            .left_in = STATE_SLEEPING};
        part.role = part.is_woken ? ROLE_FLOAT : ROLE_FRONT;
        if (i + 1 == count)
            finish_part(layout, &part, runs == count);
        g_array_append_val(layout->parts, part);
    }
}

static gint by_turn(gconstpointer one, gconstpointer other)
{
    const struct part *a = one;
    const struct part *b = other;
    if (a->role != b->role)
        return (int)a->role - (int)b->role;
    if (a->end_ns != b->end_ns)
        return a->end_ns < b->end_ns ? -1 : 1;
    if (!a->share || !b->share)
        return !a->share - !b->share;
    if (rank_of(a->share) != rank_of(b->share))
        return rank_of(a->share) - rank_of(b->share);
    /* A thread that stays runnable was either interrupted at once, or not until last. */
    return b->share->is_head - a->share->is_head;
}

/* How much of the host's stretch belongs to parts that are not yet laid. */
static uint64_t room_in_host(const struct layout *layout, const struct part *host)
{
    if (!host->is_woken) {
        uint64_t room_ns = room_between(layout, layout->opens_ns, host->end_ns);
        return room_ns - MIN(host->run_ns, room_ns);
    }
    uint64_t from_ns = host->end_ns - MIN(host->run_ns, host->end_ns);
    bool is_explained = room_between(layout, from_ns, host->end_ns) + CRUMB_NS < host->run_ns;
    return host->share->counted && !is_explained ? layout->closes_ns - layout->opens_ns : 0;
}

static void lay_host(struct layout *layout, struct part *host)
{
    uint64_t room_ns = room_in_host(layout, host);
    uint64_t at_ns = host->end_ns;
    uint64_t rest_ns = host->run_ns;
    ARRAY_EACH (struct part, guest, layout->parts) {
        if (guest->role != ROLE_FLOAT || guest->is_laid || guest->share == host->share ||
            room_ns < CRUMB_NS || guest->run_ns > room_ns + SNAP_NS)
            continue;
        rest_ns = rest_ns - rest_ns / 2 + lay_back(layout, host, &at_ns, rest_ns / 2);
        lay_back(layout, guest, &at_ns, guest->run_ns);
        room_ns = host->is_woken ? 0 : room_ns - MIN(guest->run_ns, room_ns);
    }
    lay_back(layout, host, &at_ns, rest_ns);
}

static void lay_float(struct layout *layout, struct part *part)
{
    struct gap widest = {0, 0};
    uint64_t waiting_ns = 0;
    unsigned waiting = 0;
    for (guint at = 0; at <= layout->pieces->len; at++) {
        struct gap gap = gap_at(layout, at);
        if (gap.end_ns - gap.begin_ns > widest.end_ns - widest.begin_ns)
            widest = gap;
    }
    ARRAY_EACH (struct part, other, layout->parts) {
        waiting += other->role == ROLE_FLOAT && !other->is_laid;
        waiting_ns += other->role == ROLE_FLOAT && !other->is_laid ? other->run_ns : 0;
    }
    uint64_t width_ns = widest.end_ns - widest.begin_ns;
    uint64_t at_ns = widest.begin_ns + (width_ns - MIN(waiting_ns, width_ns)) / (waiting + 1);
    if (part->run_ns > width_ns + SNAP_NS)
        at_ns = layout->opens_ns;
    lay_on(layout, part, &at_ns, part->run_ns);
}

static void lay(struct layout *layout, struct part *part)
{
    uint64_t at_ns = part->role == ROLE_FRONT ? layout->opens_ns : part->end_ns;
    if (part->role == ROLE_LAST || part->role == ROLE_WAITER)
        at_ns = layout->closes_ns;
    if (part->role == ROLE_HOST)
        lay_host(layout, part);
    else if (part->role == ROLE_FRONT)
        lay_on(layout, part, &at_ns, part->run_ns);
    else if (part->role != ROLE_FLOAT)
        lay_back(layout, part, &at_ns, part->run_ns);
    else if (!part->is_laid)
        lay_float(layout, part);
}

/* Whether the parts fit together in one way only. Parts of different ranks nest; those of one rank
 * can interleave, unless one of the two is a single run. */
static bool is_determined(const struct layout *layout)
{
    ARRAY_EACH (struct part, part, layout->parts) {
        const struct share *share = part->share;
        if (!share || share->guessed || !share->is_one_burst || share->doubt_ns ||
            (part->is_woken && !part->end_ns))
            return false;
        for (const struct part *other = (const struct part *)layout->parts->data; other < part;
             other++)
            if (rank_of(other->share) == rank_of(share) &&
                ((!other->is_whole && !part->is_whole) || (!other->end_ns && !part->end_ns)))
                return false;
    }
    return true;
}

/* The most by which an edge at `time_ns` can be out, unless the kernel recorded it. */
static uint64_t error_of(const struct layout *layout, const struct part *part, uint64_t time_ns,
                         bool determined)
{
    const struct share *share = part->share;
    uint64_t reach_ns = MAX(time_ns - layout->opens_ns, layout->closes_ns - time_ns);
    if (determined) {
        reach_ns = share->left_error_ns;
    } else if (layout->parts->len == 1 && share && !share->guessed &&
               (part->end_ns || !part->is_woken)) {
        /* Alone, it can have moved only by the time that it did not use. */
        uint64_t length_ns = layout->closes_ns - layout->opens_ns;
        uint64_t unused_ns = length_ns - MIN(part->run_ns, length_ns);
        bool is_at_poll =
            time_ns < layout->opens_ns + CRUMB_NS || time_ns + CRUMB_NS > layout->closes_ns;
        /* Runnable at both polls with time unused, it may have slept in between. */
        reach_ns = (is_at_poll && !is_ready_throughout(share)) || unused_ns < CRUMB_NS
                       ? 0
                       : MIN(reach_ns, unused_ns);
    }
    return reach_ns + layout->interval->blur_ns + (share ? share->doubt_ns : 0);
}

static void bound_errors(const struct layout *layout)
{
    bool determined = is_determined(layout);
    ARRAY_EACH (struct part, part, layout->parts)
        part->is_laid = false; /* from here on: its last piece has been passed */
    for (guint at = layout->pieces->len; at-- > 0;) {
        struct piece *piece = &g_array_index(layout->pieces, struct piece, at);
        if (!piece->part)
            continue;
        struct part *part = &g_array_index(layout->parts, struct part, piece->part - 1);
        piece->begin_error_ns = error_of(layout, part, piece->begin_ns, determined);
        piece->end_error_ns = error_of(layout, part, piece->end_ns, determined);
        piece->left_in = part->is_laid ? STATE_READY : part->left_in;
        if (!part->is_laid && part->end_ns && part->share->left_ns) {
            uint64_t moved_ns = distance_ns(part->share->left_ns, piece->end_ns);
            piece->end_error_ns = part->share->left_error_ns + (moved_ns > SNAP_NS ? moved_ns : 0);
            if (part->is_whole && !part->share->doubt_ns &&
                piece->end_ns - piece->begin_ns + SNAP_NS > part->run_ns)
                piece->begin_error_ns = piece->end_error_ns;
        }
        part->is_laid = true;
    }
}

/* Time that a kernel counts for interrupts, or has not yet counted on another CPU, leaves a hole
 * in the stint of a thread that never slept. */
static bool is_hole(const struct layout *layout, const struct piece *next, struct gap gap)
{
    return next->share && is_ready_throughout(next->share) && !next->share->sleeps &&
           ((layout->interval->cpus > 1 && next->part) ||
            gap.end_ns - gap.begin_ns < (next->end_ns - next->begin_ns) / 8);
}

static void fill_gaps(struct layout *layout)
{
    bool is_unknown =
        layout->interval->flags & POLL_STRANGERS || interval_is_blind(layout->interval);
    for (guint at = 0; at <= layout->pieces->len; at++) {
        struct gap gap = gap_at(layout, at);
        struct piece *pieces = (struct piece *)layout->pieces->data;
        bool is_crumb = gap.end_ns - gap.begin_ns < CRUMB_NS;
        if (gap.begin_ns == gap.end_ns)
            continue;
        if (is_crumb && at > 0) {
            pieces[at - 1].end_ns = gap.end_ns;
        } else if (at < layout->pieces->len && (is_crumb || is_hole(layout, &pieces[at], gap))) {
            pieces[at].begin_ns = gap.begin_ns;
            pieces[at].begin_error_ns += is_crumb ? 0 : gap.end_ns - gap.begin_ns;
        } else {
            struct piece piece = {.tid = is_unknown ? TID_UNKNOWN : TID_IDLE,
                                  .begin_ns = gap.begin_ns,
                                  .end_ns = gap.end_ns,
                                  .left_in = STATE_READY};
            g_array_insert_val(layout->pieces, at, piece);
        }
    }
}

void arrange_cpu(const struct interval *interval, int cpu, GArray *pieces)
{
    g_autoptr(GArray) parts = g_array_new(false, false, sizeof(struct part));
    struct layout layout = {interval, interval_opens_ns(interval, cpu), interval->end_ns, parts,
                            pieces};
    g_array_set_size(pieces, 0);
    ARRAY_EACH (struct piece, placed, interval->placed) {
        if (placed->cpu != cpu)
            continue;
        placed->share = placed->tid > 0 ? interval_share(interval, placed->tid) : NULL;
        g_array_append_vals(pieces, placed, 1);
    }
    ARRAY_EACH (struct share, share, interval->shares)
        if (share->cpu == cpu && share->run_ns)
            add_parts(&layout, share);
    if (cpu == interval->own_cpu && interval->stray_ns) {
        struct part stray = {
            .role = ROLE_FLOAT, .run_ns = interval->stray_ns, .left_in = STATE_SLEEPING};
        g_array_append_val(parts, stray);
    }
    g_array_sort(parts, by_turn);
    ARRAY_EACH (struct part, part, parts)
        lay(&layout, part);
    bound_errors(&layout);

    if (layout.opens_ns > interval->begin_ns) {
        struct piece own = {.tid = interval->own_tid,
                            .begin_ns = interval->begin_ns,
                            .end_ns = layout.opens_ns,
                            .end_error_ns = interval->blur_ns,
                            .left_in = STATE_SLEEPING};
        g_array_prepend_val(pieces, own);
        layout.opens_ns = interval->begin_ns;
    }
    fill_gaps(&layout);
    ARRAY_EACH (struct piece, piece, pieces)
        piece->cpu = cpu;
}
