/* Gathers records into intervals, and holds those until nothing more can be added to them. */
#include "resolve/solver/solver.h"

#include "resolve/solver/ledger.h"

#define HELD_NS (500 * NS_PER_MS)
#define FEWEST_HELD 4
/* A trace is not trusted, and these bound the work that one record can cause. */
#define MOST_HELD 2048
#define LONGEST_NS (UINT64_C(1) << 48)
#define LATEST_NS (UINT64_C(1) << 62)

struct solver {
    GPtrArray *intervals; /* oldest first; those before `first` are solved, and wait to be freed */
    guint first;
    guint spread;          /* the first whose claims are not settled */
    struct ledger *ledger; /* NULL with one CPU */
    guint entered, filled; /* the first that it has not */
    struct switch_writer writer;
};

static void free_interval(gpointer data)
{
    struct poll_interval *interval = data;
    g_array_unref(interval->shares);
    g_array_unref(interval->pools);
    g_array_unref(interval->claims);
    g_array_unref(interval->placed);
    g_free(interval);
}

struct solver *solver_new(void (*put)(void *context, struct event *event), void *context)
{
    struct solver *solver = g_new0(struct solver, 1);
    solver->intervals = g_ptr_array_new_with_free_func(free_interval);
    solver->writer = (struct switch_writer){put,
                                            context,
                                            g_hash_table_new_full(NULL, NULL, NULL, g_free),
                                            g_array_new(false, false, sizeof(struct cpu_shown)),
                                            g_array_new(false, false, sizeof(struct solved_stint)),
                                            g_array_new(false, false, sizeof(struct solved_stint))};
    return solver;
}

void solver_free(struct solver *solver)
{
    g_ptr_array_unref(solver->intervals);
    g_hash_table_unref(solver->writer.rhythms);
    g_array_unref(solver->writer.cpus);
    g_array_unref(solver->writer.stints);
    g_array_unref(solver->writer.stints_of_cpu);
    g_clear_pointer(&solver->ledger, ledger_free);
    g_free(solver);
}

static struct poll_interval *interval_at(const struct solver *solver, guint at)
{
    return at < solver->intervals->len ? solver->intervals->pdata[at] : NULL;
}

static struct poll_interval *newest(const struct solver *solver)
{
    return interval_at(solver, solver->intervals->len - 1);
}

static void enter_until(struct solver *solver, guint end)
{
    for (; solver->ledger && solver->entered < end; solver->entered++)
        ledger_enter(solver->ledger, interval_at(solver, solver->entered),
                     interval_at(solver, solver->entered + 1));
}

/* A claim can reach into the next interval, so the ledger must have filled that too. */
static void spread_next(struct solver *solver)
{
    struct poll_interval **held = (struct poll_interval **)solver->intervals->pdata + solver->first;
    guint end = MIN(solver->spread + 2, solver->intervals->len);
    for (; solver->ledger && solver->filled < end; solver->filled++)
        ledger_fill(solver->ledger, interval_at(solver, solver->filled),
                    interval_at(solver, solver->filled + 1));
    spread_claims(held, solver->intervals->len - solver->first, solver->spread++ - solver->first);
}

static bool may_spread(const struct solver *solver)
{
    guint waiting = solver->intervals->len - solver->spread;
    if (!solver->ledger)
        return waiting > 1;
    return waiting > MOST_HELD / 2 ||
           (waiting > 3 && interval_at(solver, solver->spread + 1)->end_ns + LEDGER_DELAY_NS <
                               newest(solver)->end_ns);
}

static void solve_oldest(struct solver *solver)
{
    guint at = solver->first++;
    switches_write(&solver->writer, interval_at(solver, at), interval_at(solver, at + 1));
}

static void solve_ripe(struct solver *solver)
{
    GPtrArray *intervals = solver->intervals;
    if (intervals->len > 1)
        enter_until(solver, intervals->len - 1);
    while (may_spread(solver))
        spread_next(solver);
    while (intervals->len - solver->first > MOST_HELD ||
           (solver->spread - solver->first >= FEWEST_HELD &&
            interval_at(solver, solver->first)->end_ns + HELD_NS < newest(solver)->end_ns))
        solve_oldest(solver);
    if (solver->first > intervals->len / 2) {
        g_ptr_array_remove_range(intervals, 0, solver->first);
        solver->spread -= solver->first;
        if (solver->ledger) {
            solver->entered -= solver->first;
            solver->filled -= solver->first;
        }
        solver->first = 0;
    }
}

void solver_flush(struct solver *solver)
{
    if (!solver->intervals->len)
        return;
    enter_until(solver, solver->intervals->len);
    while (solver->spread < solver->intervals->len)
        spread_next(solver);
    while (solver->first < solver->intervals->len)
        solve_oldest(solver);
    g_ptr_array_set_size(solver->intervals, 0);
    g_array_set_size(solver->writer.cpus, 0);
    g_clear_pointer(&solver->ledger, ledger_free);
    solver->first = solver->spread = solver->entered = solver->filled = 0;
}

uint64_t solver_settled_ns(const struct solver *solver)
{
    const struct poll_interval *oldest = interval_at(solver, solver->first);
    return oldest ? oldest->begin_ns : UINT64_MAX;
}

/* Threads that could not be seen may have run at any time since all were last accounted for. */
static void doubt_since_settled(const struct solver *solver)
{
    for (guint at = solver->intervals->len - 1; at > solver->first; at--) {
        struct poll_interval *earlier = interval_at(solver, at - 1);
        if (earlier->flags & (POLL_SETTLED | POLL_STRANGERS))
            break;
        earlier->flags |= POLL_STRANGERS;
    }
}

static void take_poll(struct solver *solver, const struct event *record)
{
    uint64_t end_ns = MIN(record->time_ns, LATEST_NS);
    int cpus = (int)MIN(record->as.poll.other_cpus, CPU_LIMIT - 1) + 1;
    const struct poll_interval *last = newest(solver);
    if (last && (end_ns < last->end_ns || end_ns - last->end_ns > LONGEST_NS || cpus != last->cpus))
        solver_flush(solver);
    solve_ripe(solver);
    last = newest(solver);
    if (!last && cpus > 1)
        solver->ledger = ledger_new(cpus);

    struct poll_interval *interval = g_new(struct poll_interval, 1);
    *interval =
        (struct poll_interval){.begin_ns = last ? last->end_ns : end_ns,
                               .end_ns = end_ns,
                               .flags = (unsigned)record->as.poll.flags,
                               .begins_settled = last && last->flags & POLL_SETTLED,
                               .cpus = cpus,
                               .own_tid = record->tid,
                               .own_cpu = last ? last->end_cpu : 0,
                               .end_cpu = record->cpu > 0 && record->cpu < cpus ? record->cpu : 0,
                               .idle_stints = (uint16_t)record->as.poll.idle_stints,
                               .unexplained = (uint16_t)record->as.poll.unexplained,
                               .late_ns = MIN(record->as.poll.late_ns, LONGEST_NS),
                               .blur_ns = MIN(record->as.poll.blur_ns, LONGEST_NS),
                               .shares = g_array_new(false, false, sizeof(struct thread_share)),
                               .pools = g_array_new(false, false, sizeof(struct process_time)),
                               .claims = g_array_new(false, false, sizeof(struct run_claim)),
                               .placed = g_array_new(false, false, sizeof(struct solved_stint))};
    interval->own_ns = MIN(record->as.poll.own_ns, end_ns - interval->begin_ns);
    interval->stray_ns =
        MIN(record->as.poll.stray_ns, end_ns - interval->begin_ns - interval->own_ns);
    g_ptr_array_add(solver->intervals, interval);
    if (!last)
        return;
    ARRAY_EACH (struct thread_share, former, last->shares) {
        if (former->after == STATE_READY) {
            struct thread_share *share = interval_add_share(interval, former);
            share->before = share->after = STATE_READY;
        }
    }
    if (interval->flags & POLL_STRANGERS)
        doubt_since_settled(solver);
}

static struct run_claim claim_of(const struct poll_interval *interval, const struct event *record,
                                 uint64_t run_ns, uint64_t earlier_ns)
{
    return (struct run_claim){
        .of = {.tid = record->tid,
               .pid = record->tid,
               .cpu = record->cpu > 0 && record->cpu < interval->cpus ? record->cpu : 0,
               .run_ns = MIN(run_ns, LONGEST_NS)},
        .since_ns = interval->begin_ns - MIN(MIN(earlier_ns, LONGEST_NS), interval->begin_ns),
    };
}

static void take_thread(struct poll_interval *interval, const struct event *record)
{
    uint64_t flags = record->as.poll_thread.flags;
    uint64_t state = record->as.poll_thread.state;
    struct run_claim claim = claim_of(interval, record, record->as.poll_thread.run_ns,
                                      record->as.poll_thread.earlier_ns);
    struct thread_share *seen = &claim.of;
    seen->pid = (int32_t)((uint32_t)record->tid - (uint32_t)record->as.poll_thread.pid_below);
    seen->prio = (int16_t)record->as.poll_thread.prio;
    seen->after = state >= STATE_READY && state < STATE_COUNT ? (uint8_t)state : STATE_SLEEPING;
    seen->counted = flags & POLL_COUNTED;
    seen->sleeps = (uint16_t)MIN(record->as.poll_thread.sleeps, UINT16_MAX);
    seen->preemptions = (uint16_t)MIN(record->as.poll_thread.preemptions, UINT16_MAX);
    claim.has_stayed = flags & POLL_STAYED;
    claim.is_sole = flags & POLL_SOLE;
    claim.missed = flags & POLL_MISSED && !seen->run_ns ? seen->sleeps : 0;
    if (flags & POLL_LEFT) {
        seen->left_ns = interval->end_ns - (uint64_t)record->as.poll_thread.left_ago_ns;
        seen->left_error_ns = MIN(record->as.poll_thread.left_error_ns, LONGEST_NS);
    }

    struct thread_share *share = interval_get_share(interval, seen);
    share->has_moved = share->cpu != seen->cpu;
    share->cpu = seen->cpu;
    share->prio = seen->prio;
    share->is_brief = flags & POLL_BRIEF;
    share->after = seen->after;
    share->is_seen = true;
    if (seen->run_ns || claim.missed) {
        g_array_append_val(interval->claims, claim);
    } else {
        share->ran = flags & POLL_RAN;
        share->counted = seen->counted;
        share->sleeps = seen->sleeps;
        share->preemptions = seen->preemptions;
    }
}

void solver_push(struct solver *solver, const struct event *record)
{
    struct poll_interval *interval = newest(solver);
    if (record->kind == KIND_POLL) {
        take_poll(solver, record);
    } else if (!interval || record->tid <= 0 || record->tid == interval->own_tid) {
        return;
    } else if (interval->shares->len >= MOST_SHARES || interval->claims->len >= MOST_SHARES) {
        interval->flags |= POLL_STRANGERS;
    } else if (record->kind == KIND_POLL_THREAD) {
        take_thread(interval, record);
    } else if (record->kind == KIND_POLL_LAST_STINT) {
        ARRAY_EACH (struct run_claim, claim, interval->claims)
            if (claim->of.tid == record->tid)
                claim->of.last_stint_ns = MIN(record->as.poll_last_stint.run_ns, LONGEST_NS);
    } else {
        struct run_claim claim = claim_of(interval, record, record->as.poll_process.run_ns,
                                          record->as.poll_process.earlier_ns);
        claim.of.tid = TID_UNKNOWN;
        g_array_append_val(interval->claims, claim);
    }
}
