#include "resolve/solver/lane.h"

static guint count_ended(const GArray *lane, uint64_t time_ns)
{
    guint low = 0;
    for (guint high = lane->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(lane, struct solved_stint, middle).end_ns <= time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void lane_add(GArray *lane, const struct solved_stint *stint)
{
    if (stint->begin_ns < stint->end_ns)
        g_array_insert_vals(lane, count_ended(lane, stint->begin_ns), stint, 1);
}

static struct lane_room room_at(const GArray *lane, guint at)
{
    const struct solved_stint *before =
        at ? &g_array_index(lane, struct solved_stint, at - 1) : NULL;
    const struct solved_stint *after =
        at < lane->len ? &g_array_index(lane, struct solved_stint, at) : NULL;
    return (struct lane_room){before ? before->end_ns : 0, after ? after->begin_ns : NEVER_NS,
                              before, after};
}

struct lane_room lane_room(const GArray *lane, uint64_t time_ns)
{
    return room_at(lane, count_ended(lane, time_ns));
}

struct lane_room lane_room_before(const GArray *lane, struct lane_room room)
{
    return room_at(lane, (guint)(room.before - (const struct solved_stint *)lane->data));
}
