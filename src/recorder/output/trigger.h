/* Watches raw records for a reason to save the flight recorder's ring.
 *
 * It is simple and errs toward saving; `stint why` gives the verdict. Records come one CPU after
 * another, so those of the watched threads are set aside and judged in order at each horizon. */
#ifndef STINT_RECORDER_OUTPUT_TRIGGER_H
#define STINT_RECORDER_OUTPUT_TRIGGER_H

#include "base/idmap.h"
#include "base/memory.h"
#include "base/options.h"
#include "format/event.h"

struct trigger_sync {
    uint64_t ticks, time_ns, hz;
};

/* Set the first three, and zero the rest. */
struct trigger {
    uint64_t threshold_ns;           /* 0 to fire on missed deadlines only */
    const struct option_list *named; /* the threads to watch; if none, all with `wanted_flags` */
    unsigned wanted_flags;

    /* Once it has fired. */
    const char *reason; /* "was ready but not running"; NULL until then */
    int32_t tid;
    char name[16];
    uint64_t stall_begin_ns, fired_ns;
    uint64_t period_ns; /* of that thread, or 0 */

    bool has_matched; /* some thread is, or was, watched */
    struct idmap threads;
    struct buffer signs;
    struct trigger_sync syncs[RAW_CLOCK_LIMIT];
};

void trigger_observe(struct trigger *trigger, const struct event *record);

/* Judges all that happened up to `horizon_ns`. */
void trigger_judge(struct trigger *trigger, uint64_t horizon_ns);

/* Whether the thread that fired it is still held up. */
bool trigger_stall_goes_on(const struct trigger *trigger);

/* For each thread that has been held up since before `time_ns`, passes `put` a record of that time
 * which says so, since the one that began it has been dropped. */
void trigger_restate(const struct trigger *trigger, uint64_t time_ns,
                     void (*put)(void *context, const struct event *record), void *context);

void trigger_free(struct trigger *trigger);

#endif
