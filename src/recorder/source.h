/* One way of getting records out of a Linux system.
 *
 * A file source_NAME.c defines `const struct source source_NAME`, and source.c lists them in order.
 * The recorder tries each that could add a wanted class of events, so the best one that works is
 * used. Only one source of switches is ever opened.
 *
 * Everything runs on one thread. A source emits its records in any order, provided that it keeps to
 * `settled_ns`. */
#ifndef STINT_RECORDER_SOURCE_H
#define STINT_RECORDER_SOURCE_H

#include "base/clock.h"
#include "base/error.h"
#include "format/event.h"

/* A record can be stamped this long before it shows in its ring, if its CPU is taken away. */
#define SETTLING_NS (50 * NS_PER_MS)

struct recorder;

struct source {
    const char *name;
    unsigned provides;   /* the classes that it might claim; 0 for one that only has `wanted` */
    bool before_command; /* opened before the command is forked, so it can set its environment */
    bool is_last_resort; /* if it fails too, the user is told a better source's reason */

    /* Checks that it works here, calls recorder_claim(), and returns its state. If not, it returns
     * NULL with the reason, having changed nothing. The command exists but has not been let go. */
    void *(*open)(struct recorder *recorder, struct error *error);
    /* Undoes all that it did, whether or not it was started. */
    void (*close)(void *self);

    /* Each of the rest may be NULL. */

    /* For one that provides nothing: whether to open it. A failure then ends the recording. */
    bool (*wanted)(const struct recorder *recorder);
    void (*start)(void *self);
    /* Emits what is new, and returns when to be called next, or NEVER_NS. It is also called when a
     * descriptor that it watches is readable, and before each flush. */
    uint64_t (*step)(void *self, uint64_t now_ns);
    /* No later record of its will be earlier than this. By default, just before its last step. */
    uint64_t (*settled_ns)(void *self);
    /* Sees every record that is emitted, but for switches, wakeups and interrupts: they are too
     * many. */
    void (*observe)(void *self, const struct event *record);
    /* Emits again whatever a reader who joins now would need: mappings, absolute counters. */
    void (*snapshot)(void *self, uint64_t now_ns);
    /* Stops capturing, and emits the rest. */
    void (*stop)(void *self);
    /* For slow work that other sources must not record: all have stopped, and the END is to come.
     */
    void (*conclude)(void *self);
};

/* Every source in this build, in order, ended by NULL. */
extern const struct source *const all_sources[];

#endif
