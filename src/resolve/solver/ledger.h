/* Places the runs of a machine with several CPUs, where the kernel counts each thread's switches.
 *
 * A poll interrupts only one CPU. On the others the kernel brings a running thread's record up to
 * date at ticks and switches, so a record tells of a stretch that ignores the polls: so much run
 * time and so many switches, up to the time of that update. The ledger therefore keeps one lane of
 * unbroken time for each CPU, and cuts it into intervals only when no record can add to it. */
#ifndef STINT_RESOLVE_SOLVER_LEDGER_H
#define STINT_RESOLVE_SOLVER_LEDGER_H

#include "resolve/solver/interval.h"

/* An interval should be this old, where that is possible, before it is filled. */
#define LEDGER_DELAY_NS (300 * NS_PER_MS)

struct ledger;

struct ledger *ledger_new(int cpus);
void ledger_free(struct ledger *ledger);

/* Takes from `interval` the claims that it can place. Call it for each interval in turn, once
 * `next` has come, or with NULL for the last. */
void ledger_enter(struct ledger *ledger, struct poll_interval *interval,
                  const struct poll_interval *next);
/* Gives `interval` its stints, and the states that they imply. Call it for each in turn. */
void ledger_fill(struct ledger *ledger, struct poll_interval *interval, struct poll_interval *next);

#endif
