/* Learns the periods of threads, to place the runs that nothing else does.
 *
 * Linux 2.6 forgets when a real-time thread ran, and /proc often says nothing of any thread. A
 * short run between two polls could then be anywhere between them. But such threads are mostly
 * driven by a timer or a device, and now and then a poll or another thread pins one of their
 * wakeups down. This only moves a guess; it never makes an uncertainty smaller. */
#include "resolve/solver/interval.h"

/* Interrupts make a wakeup this late without its being out of step. */
#define IN_STEP_NS (2 * SNAP_NS)
/* A thread that is out of step this often in a row has another period, or none. */
#define MOST_MISSES 3
/* Clocks drift, so a period is measured over no more than this many, and trusted for as many. */
#define MOST_PERIODS 256

struct rhythm {
    uint64_t first_ns, last_ns; /* wakeups whose times are known, `periods` apart */
    uint64_t periods;
    unsigned wakeups; /* since the last of them */
    unsigned misses;
    bool is_confirmed;
};

static uint64_t periods_until(const struct rhythm *rhythm, uint64_t time_ns)
{
    uint64_t span_ns = rhythm->last_ns - rhythm->first_ns;
    uint64_t since_ns = MIN(time_ns - MIN(rhythm->last_ns, time_ns), UINT64_C(1) << 40);
    return (since_ns * rhythm->periods + span_ns / 2) / span_ns;
}

static uint64_t due_after(const struct rhythm *rhythm, uint64_t periods)
{
    return rhythm->last_ns + (rhythm->last_ns - rhythm->first_ns) * periods / rhythm->periods;
}

void rhythms_predict(GHashTable *rhythms, struct poll_interval *interval)
{
    ARRAY_EACH (struct thread_share, share, interval->shares) {
        const struct rhythm *rhythm =
            share->run_ns && (share->before != STATE_READY || share->sleeps)
                ? g_hash_table_lookup(rhythms, GINT_TO_POINTER(share->tid))
                : NULL;
        if (!rhythm || !rhythm->is_confirmed)
            continue;
        uint64_t periods = periods_until(rhythm, interval->begin_ns / 2 + interval->end_ns / 2);
        uint64_t due_ns = due_after(rhythm, periods);
        if (periods <= MOST_PERIODS && due_ns > interval->begin_ns && due_ns < interval->end_ns)
            share->due_ns = MAX(due_ns, interval_opens_ns(interval, share->cpu));
    }
}

static void note_known_wakeup(struct rhythm *rhythm, uint64_t time_ns)
{
    uint64_t periods = rhythm->periods ? periods_until(rhythm, time_ns) : 0;
    if (periods && periods <= MOST_PERIODS &&
        distance_ns(due_after(rhythm, periods), time_ns) < IN_STEP_NS) {
        /* A wakeup can be late but never early, so a late one says less of the timer. */
        uint64_t due_ns = due_after(rhythm, periods);
        time_ns = time_ns > due_ns ? due_ns + (time_ns - due_ns) / 4 : time_ns;
        if (rhythm->periods > 2 * MOST_PERIODS) {
            rhythm->first_ns =
                rhythm->last_ns - (due_after(rhythm, MOST_PERIODS) - rhythm->last_ns);
            rhythm->periods = MOST_PERIODS;
        }
        rhythm->periods += periods;
        rhythm->is_confirmed = true;
    } else if (rhythm->is_confirmed && ++rhythm->misses < MOST_MISSES) {
        return;
    } else {
        rhythm->first_ns = rhythm->last_ns;
        rhythm->periods =
            rhythm->last_ns && time_ns > rhythm->last_ns ? MIN(rhythm->wakeups, MOST_PERIODS) : 0;
        rhythm->is_confirmed = false;
    }
    rhythm->last_ns = time_ns;
    rhythm->wakeups = rhythm->misses = 0;
}

void rhythms_note_wakeup(GHashTable *rhythms, int32_t tid, uint64_t time_ns, bool is_known)
{
    struct rhythm *rhythm = g_hash_table_lookup(rhythms, GINT_TO_POINTER(tid));
    if (!rhythm)
        g_hash_table_insert(rhythms, GINT_TO_POINTER(tid), rhythm = g_new0(struct rhythm, 1));
    rhythm->wakeups++;
    if (is_known)
        note_known_wakeup(rhythm, time_ns);
}
