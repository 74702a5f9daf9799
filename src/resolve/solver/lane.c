#include "resolve/solver/lane.h"

static guint count_ended(const GArray *lane, uint64_t time_ns)
{
    guint low = 0;
    for (guint high = lane->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(lane, struct piece, middle).end_ns <= time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void lane_add(GArray *lane, const struct piece *stint)
{
    if (stint->begin_ns < stint->end_ns)
        g_array_insert_vals(lane, count_ended(lane, stint->begin_ns), stint, 1);
}

static struct room room_at(const GArray *lane, guint at)
{
    const struct piece *before = at ? &g_array_index(lane, struct piece, at - 1) : NULL;
    const struct piece *after = at < lane->len ? &g_array_index(lane, struct piece, at) : NULL;
    return (struct room){before ? before->end_ns : 0, after ? after->begin_ns : NEVER_NS, before,
                         after};
}

struct room lane_room(const GArray *lane, uint64_t time_ns)
{
    return room_at(lane, count_ended(lane, time_ns));
}

struct room lane_room_before(const GArray *lane, struct room room)
{
    return room_at(lane, (guint)(room.before - (const struct piece *)lane->data));
}
