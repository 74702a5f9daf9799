/* The order in which one process nests its locks, and the cycles in it that could deadlock.
 *
 * An edge runs from each held lock to the one taken next, and remembers all that were held. A cycle
 * counts only if different threads could be at all of its edges at once: so not if two of them are
 * under a common lock, or if it passes through a lock that both sides only read. */
#ifndef STINT_ANALYSIS_LOCKS_ORDER_H
#define STINT_ANALYSIS_LOCKS_ORDER_H

#include "analysis/locks/findings.h"

struct lock_order;

struct lock_order *lock_order_new(void);
void lock_order_free(struct lock_order *order);

/* `step`'s thread took its lock, as `type`, while it had `holds`. */
void lock_order_add(struct lock_order *order, const struct finding_step *step, unsigned type,
                    const struct hold *holds, size_t count);

/* The next lock at this address is another one. */
void lock_order_retire(struct lock_order *order, uint64_t address);

/* Adds the findings. False if it gave up before it had examined every cycle. */
bool lock_order_search(struct lock_order *order, struct findings *findings);

#endif
