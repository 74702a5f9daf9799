/* The page's data: tracks, each a run of rows in time order that do not overlap.
 *
 * Rows are stored by column, as varints, which deflates well. A column takes no room until it has a
 * value other than zero. page/data/track.ts reads them. */
#ifndef STINT_VIEW_TRACK_H
#define STINT_VIEW_TRACK_H

#include "base/idmap.h"
#include "base/memory.h"

#include <glib.h>

/* Each kind has an owner, and the columns that track.c names. */
enum track_kind {
    TRACK_CPU,      /* of a CPU */
    TRACK_IRQ,      /* of a CPU, a level for each depth */
    TRACK_LOSS,     /* of a CPU, or of CPU_LIMIT for all */
    TRACK_IRQ_RATE, /* of a name: so many a second, where they were only counted */
    TRACK_COUNTER,  /* of a name */
    TRACK_HEAP,     /* of nothing: every change, in order */
    TRACK_THREAD,   /* this and the rest: of a thread */
    TRACK_SAMPLE,
    TRACK_OFF_CPU,
    TRACK_WAIT,
    TRACK_HOLD,
    TRACK_TAKE, /* of locks, which is counted even where holds are not recorded */
    TRACK_SPAN,
    TRACK_MARK,
    TRACK_SYSCALL,
    TRACK_CALL,
    TRACK_ENTRY,      /* into a call */
    TRACK_CHARGE,     /* time in the innermost call */
    TRACK_RETURN,     /* of a call that was timed */
    TRACK_CACHE_CODE, /* this and the next: counts since the thread last reported */
    TRACK_CACHE_DATA,
    TRACK_STACKS, /* this and the rest: tables without times */
    TRACK_ORIGINS,
    TRACK_KINDS,
};

/* The column "style" has a thread's state or STYLE_NOTABLE, plus these. */
enum row_flag {
    ROW_SWITCHED = 1 << 3, /* a switch ended it */
    ROW_IOWAIT = 1 << 4,
    ROW_WOKEN_FROM_IRQ = 1 << 5,
};

/* A span that missed its deadline, a wait for a lock that a thread can hold, a system call that
 * failed, or time off the CPU at a stack that --called-by leaves out. */
#define STYLE_NOTABLE 1

enum {
    TIME_COLUMNS = 2, /* the gap before a row, and its length */
    VALUE_COLUMNS = 7,
};

struct track_column {
    struct buffer varints; /* empty while `most` is 0 */
    uint64_t most;
};

struct track {
    enum track_kind kind;
    uint32_t owner, level;
    unsigned column_count;
    uint64_t rows;
    uint64_t first_ns, end_ns;
    int64_t value; /* the last of a counter */
    struct track_column columns[TIME_COLUMNS + VALUE_COLUMNS];
};

/* Zeroed, it is empty. */
struct tracks {
    struct idmap by_key;
};

/* Makes the track if it is new. */
struct track *track_of(struct tracks *tracks, enum track_kind kind, uint32_t owner, uint32_t level);

/* The lowest level of an owner's tracks that is free from `begin_ns` on, or NULL if all of
 * `levels` are taken. */
struct track *track_free_from(struct tracks *tracks, enum track_kind kind, uint32_t owner,
                              uint64_t begin_ns, uint32_t levels);

/* Adds a row, less any part of it that overlaps the last one. */
void track_add(struct track *track, uint64_t begin_ns, uint64_t end_ns,
               const uint64_t values[VALUE_COLUMNS]);

/* Adds a row to a counter, which stores each value as its change. `count` is of the interrupts
 * that were counted at that time, or 0. */
void track_add_value(struct track *track, uint64_t time_ns, int64_t value, uint64_t count);

const char *track_kind_name(enum track_kind kind);
const char *track_column_name(const struct track *track, unsigned column);

void tracks_free(struct tracks *tracks);

#endif
