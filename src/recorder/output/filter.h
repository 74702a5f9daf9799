/* What may stand between the recorder's stream and its output, to hold chunks back or leave records
 * out. A recording has at most one filter: the first that recorder.c lists and that is wanted. */
#ifndef STINT_RECORDER_OUTPUT_FILTER_H
#define STINT_RECORDER_OUTPUT_FILTER_H

#include "recorder/output/stream.h"

struct recorder;

/* A filter writes only here. Of the recorder it uses the services that sources have. */
struct output_filter {
    const struct filter_type *type; /* NULL if there is none */
    void *self;
    struct recorder *recorder;
    struct output next;

    /* What it asks of the recorder. */
    bool sees_records;     /* `admit` is to be called */
    unsigned shed;         /* classes that it has no room for; sources need not gather them */
    uint64_t due_ns;       /* when to step it, besides before each flush */
    bool outlasts_program; /* the program's end does not end the recording */
    bool has_enough;       /* the recording is to end */
};

struct filter_type {
    /* Returns its state, or NULL if neither the settings nor the output call for it. */
    void *(*open)(struct output_filter *filter);
    /* As in struct output. */
    bool (*write)(void *self, const uint8_t *bytes, size_t size, struct error *error);
    /* Sees a record before it is encoded; false leaves it out. */
    bool (*admit)(void *self, const struct event *record);
    /* Called after the sources' steps. */
    void (*step)(void *self, uint64_t now_ns);
    /* Every source has been drained, and no record to come is earlier. May be NULL. */
    void (*settled)(void *self, uint64_t horizon_ns);
    /* The sources have stopped, and the END is next. From then on it holds nothing back. */
    void (*stop)(void *self);
    void (*close)(void *self);
};

/* Keeps the last moments in memory, until there is a reason to save them. */
extern const struct filter_type filter_flight;
/* Keeps a slow link from holding the recorder up. */
extern const struct filter_type filter_queue;

#endif
