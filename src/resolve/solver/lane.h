/* What is known to have run on one CPU: stints in order of time, with room between them. A lane is
 * a GArray of struct solved_stint. */
#ifndef STINT_RESOLVE_SOLVER_LANE_H
#define STINT_RESOLVE_SOLVER_LANE_H

#include "resolve/solver/interval.h"

/* The room around a time, and the stints on either side of it; NULL where there is none. */
struct lane_room {
    uint64_t begin_ns, end_ns;
    const struct solved_stint *before, *after;
};

/* The stint must lie within one room. Adding it makes rooms stale. */
void lane_add(GArray *lane, const struct solved_stint *stint);
/* The room that holds `time_ns`, or else the one just before the stint that does. Rooms can be
 * empty. */
struct lane_room lane_room(const GArray *lane, uint64_t time_ns);
/* The room before `room.before`, which must not be NULL. */
struct lane_room lane_room_before(const GArray *lane, struct lane_room room);

#endif
