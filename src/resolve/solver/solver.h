/* Works out who ran when from what a poller saw (format/kinds/poll.h).
 *
 * Its output depends on its input alone: SWITCH, WAKEUP and THREAD_STATE records, not in time
 * order. A switch whose time the kernel recorded has no uncertainty; any other has a bound that
 * holds however the interval's runs were really ordered. Time that nothing accounts for is idle
 * only if no unseen thread could have had it. */
#ifndef STINT_RESOLVE_SOLVER_SOLVER_H
#define STINT_RESOLVE_SOLVER_SOLVER_H

#include "format/event.h"

struct solver;

struct solver *solver_new(void (*put)(void *context, struct event *event), void *context);
void solver_free(struct solver *solver);

/* Takes a POLL, or one of the kinds that follow it. Results lag by half a second, since a later
 * poll can still add to an interval. */
void solver_push(struct solver *solver, const struct event *record);

/* No later result is earlier than this; UINT64_MAX if nothing is held. */
uint64_t solver_settled_ns(const struct solver *solver);

/* Solves all that is held. What is pushed afterwards is taken to follow a gap. */
void solver_flush(struct solver *solver);

#endif
