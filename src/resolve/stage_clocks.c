/* Moves records that were timed by other clocks onto CLOCK_MONOTONIC.
 *
 * A time is interpolated between the two CLOCK_SYNC records around it. That makes one continuous,
 * rising function, so the order of a clock's records survives however much the clocks drift. */
#include "base/clock.h"
#include "resolve/stage.h"

#include <string.h>

enum {
    SYNCS_KEPT = 256
};

struct sync {
    uint64_t ticks, time_ns;
    double ns_per_tick; /* from the sync before to this one */
};

struct foreign_clock {
    struct sync syncs[SYNCS_KEPT];
    size_t count;
    double ns_per_tick; /* beyond the syncs */
    struct sync first;
};

struct clocks {
    struct stage stage;
    struct foreign_clock clocks[RAW_CLOCK_LIMIT];
};

static double slope(const struct sync *from, const struct sync *to)
{
    return (double)(to->time_ns - from->time_ns) / (double)(to->ticks - from->ticks);
}

static void add_sync(struct foreign_clock *clock, const struct event *event)
{
    struct sync sync = {event->as.clock_sync.ticks, event->time_ns, 1};
    if (clock->count) {
        const struct sync *last = &clock->syncs[clock->count - 1];
        if (sync.ticks == last->ticks || sync.time_ns <= last->time_ns)
            return;
        if (sync.ticks < last->ticks)
            clock->count = 0; /* the clock was reset */
        else
            sync.ns_per_tick = slope(last, &sync);
    }
    if (!clock->count)
        clock->first = sync;
    if (clock->count == SYNCS_KEPT) {
        clock->count /= 2;
        memmove(clock->syncs, clock->syncs + clock->count, clock->count * sizeof sync);
    }
    clock->syncs[clock->count++] = sync;
    if (event->as.clock_sync.hz)
        clock->ns_per_tick = (double)NS_PER_S / (double)event->as.clock_sync.hz;
    else
        clock->ns_per_tick = clock->count > 1 ? slope(&clock->first, &sync) : 1;
}

static uint64_t convert(const struct foreign_clock *clock, uint64_t ticks)
{
    if (!clock->count)
        return ticks;
    size_t at = clock->count - 1;
    while (at > 0 && clock->syncs[at - 1].ticks >= ticks)
        at--;
    const struct sync *sync = &clock->syncs[at];
    double ns_per_tick = at == 0 || ticks > sync->ticks ? clock->ns_per_tick : sync->ns_per_tick;
    double offset_ns = (double)(int64_t)(ticks - sync->ticks) * ns_per_tick;
    return sync->time_ns +
           (uint64_t)(int64_t)CLAMP(offset_ns, -MIN((double)sync->time_ns, 1e18), 1e18);
}

static void push(struct stage *stage, struct event *event)
{
    struct foreign_clock *clocks = ((struct clocks *)stage)->clocks;
    if (event->kind == KIND_CLOCK_SYNC) {
        add_sync(&clocks[event->as.clock_sync.clock % RAW_CLOCK_LIMIT], event);
        return;
    }
    if (event->kind == KIND_BLOCK) {
        const struct foreign_clock *clock = &clocks[event->clock];
        event->as.block.span_ns = convert(clock, event->time_ns + event->as.block.span_ticks) -
                                  convert(clock, event->time_ns);
    }
    if (event->clock != RAW_CLOCK_MONOTONIC) {
        event->time_ns = convert(&clocks[event->clock], event->time_ns);
        event->clock = RAW_CLOCK_MONOTONIC;
    }
    stage_pass(stage, event);
}

const struct stage_type stage_clocks = {
    .size = sizeof(struct clocks),
    .push = push,
};
