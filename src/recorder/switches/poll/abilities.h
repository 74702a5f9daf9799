/* What this kernel offers a poller, found by trying it, and what polling can achieve with that. */
#ifndef STINT_RECORDER_SWITCHES_POLL_ABILITIES_H
#define STINT_RECORDER_SWITCHES_POLL_ABILITIES_H

#include "base/error.h"

#include <stdint.h>

struct poll_abilities {
    uint64_t accounting_step_ns; /* by which CPU clocks move */
    uint64_t timer_step_ns;      /* the shortest sleep */
    bool coarse_accounting, coarse_timers;
    bool has_sched;     /* run time, counts and when a thread last left; needs SCHED_DEBUG */
    bool has_schedstat; /* run time alone */
    bool has_wchan, has_syscall;
    bool may_be_urgent; /* real-time priority is allowed */
};

/* Whether /proc tells each thread's run time, and not only its process's. */
static inline bool abilities_time_threads(const struct poll_abilities *abilities)
{
    return !abilities->coarse_accounting && (abilities->has_sched || abilities->has_schedstat);
}

/* Takes up to 50 ms where clocks or timers are coarse. Fails if polling cannot work at all. */
bool poll_abilities_measure(struct poll_abilities *abilities, struct error *error);

/* For `doctor`: each text is one line without a full stop. */
struct poll_outlook {
    char method[192];   /* what would be read */
    const char *result; /* how exact that is */
};

struct poll_outlook poll_outlook(const struct poll_abilities *abilities, bool reads_memory);

#endif
