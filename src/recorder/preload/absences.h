/* Finds the command's programs that run without the library, and names each in a fact and a notice.
 *
 * The library tells of each program that it is about to run, and of each that it starts in. One
 * that comes in another way, as from a static parent, is noticed by its new name or by its
 * mappings. */
#ifndef STINT_RECORDER_PRELOAD_ABSENCES_H
#define STINT_RECORDER_PRELOAD_ABSENCES_H

#include "format/area.h"
#include "recorder/recorder.h"

/* Zeroed but for `recorder`, it knows of none. */
struct absences {
    struct recorder *recorder;
    struct idmap processes; /* by pid */
    struct buffer named;    /* the names that have been reported, each with its NUL */
    unsigned named_count;
    uint64_t swept_ns;
};

void absences_take_news(struct absences *absences, int32_t pid, enum program_news news,
                        enum absence absence, const char *path);
/* The library has started in the process. */
void absences_take_start(struct absences *absences, int32_t pid, bool is_forked);
/* Takes in any record that is emitted. */
void absences_observe(struct absences *absences, const struct event *record);
/* Reports those that are certain by now. Call it when all pages have been read. */
void absences_settle(struct absences *absences, uint64_t now_ns, bool is_final);
void absences_free(struct absences *absences);

#endif
