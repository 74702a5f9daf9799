/* Waits on bare futexes. Nobody is known to hold one, and a thread that waits for work looks the
 * same as one that waits for a lock; so they are told apart by their stacks. */
#ifndef STINT_ANALYSIS_LOCKS_FUTEXES_H
#define STINT_ANALYSIS_LOCKS_FUTEXES_H

#include "analysis/locks/findings.h"

enum futex_role {
    FUTEX_FOR_UNKNOWN,
    FUTEX_FOR_LOCK,
    FUTEX_FOR_WORK,
};

enum futex_role futex_role_at(const struct catalog *catalog, uint32_t stack);

/* Adds a finding for each process with a thread that was stuck on a futex at its end: one that had
 * long waited for a lock, or one whose other threads all waited too, so that none could wake it.
 * `exits_ns` has for each thread's index when it ended, or 0. */
void findings_add_stuck(struct findings *findings, const struct stuck_thread *threads, size_t count,
                        const uint64_t *exits_ns);

#endif
