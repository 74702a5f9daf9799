/* The code that each traced process has mapped, as MAPPING records with the identity of each file.
 *
 * Perf events report every change as it happens. Without them /proc/PID/maps is read again when a
 * process's size changes, and other sources can say what they know sooner. */
#ifndef STINT_RECORDER_STACKS_MAPPINGS_H
#define STINT_RECORDER_STACKS_MAPPINGS_H

#include "recorder/recorder.h"

/* The process has had the file `path` mapped as code since `when`. */
void mappings_add(struct recorder *recorder, int32_t pid, uint64_t start, uint64_t length,
                  uint64_t offset, const char *path, struct moment when);

/* The process had this `stat` at `time_ns`. False if it was running a program whose mappings can
 * no longer be found out. */
bool mappings_check(struct recorder *recorder, int32_t pid, const struct proc_stat *stat,
                    uint64_t time_ns);

#endif
