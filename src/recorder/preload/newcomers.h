/* Threads that the library has told of and the recorder's list lacks.
 *
 * A polling source misses short lives. It is given until the next drain to find a thread itself,
 * since two starts would make two tracks; then the thread is listed from what the library said. */
#ifndef STINT_RECORDER_PRELOAD_NEWCOMERS_H
#define STINT_RECORDER_PRELOAD_NEWCOMERS_H

#include "recorder/recorder.h"

/* Zeroed, there are none. */
struct newcomers {
    struct buffer waiting; /* in the order that they came */
    struct idmap places;   /* by tid: one more than its index in `waiting` */
    struct idmap listed;   /* by tid: those whose exit nobody else may notice */
};

/* Takes in a THREAD_START, or a THREAD that has only a name. */
void newcomers_take(struct newcomers *newcomers, struct recorder *recorder,
                    const struct event *record);
/* The thread is gone. */
void newcomers_end(struct newcomers *newcomers, struct recorder *recorder, int32_t tid);
/* Lists those that are waiting. */
void newcomers_settle(struct newcomers *newcomers, struct recorder *recorder);
void newcomers_free(struct newcomers *newcomers);

#endif
