/* Threads' starts, names and exits from perf's own records. */
#ifndef STINT_RECORDER_PERF_LIVES_H
#define STINT_RECORDER_PERF_LIVES_H

#include "recorder/perf/ring.h"

/* The event, with those records too. */
struct perf_event_attr perf_with_lives(struct perf_event_attr attr);

/* Tells the list of tasks, and returns the thread's id; 0 if the record is of another type. */
int32_t perf_take_life(struct recorder *recorder, struct perf_record *record);

#endif
