/* What to record, as one value, and the options of `stint record` and `stint-agent` that set it. */
#ifndef STINT_RECORDER_SETTINGS_H
#define STINT_RECORDER_SETTINGS_H

#include "base/options.h"
#include "format/kinds.h"

#include <stdint.h>

struct sampling_settings {
    unsigned hz; /* 0: the sampler chooses */
    const char *counter_name;
    enum sample_counter counter;
    const char *method;
    unsigned stack_kb;  /* 0: the sampler chooses */
    unsigned snapshots; /* if not 0, every thread's stack is taken so many times, and no more */
};

struct poll_settings {
    unsigned share_percent; /* 0: the poller chooses */
    uint64_t shortest_period_ns;
};

/* With either time given, only the last moments are kept. */
struct flight_settings {
    uint64_t last_ns, stall_ns;
    struct option_list threads;
    unsigned memory_mb; /* 0: it follows the machine's */
};

struct record_settings {
    char **command;      /* ended by NULL; or NULL */
    const char *process; /* a pid or a name; or NULL */
    bool all, detach;
    uint64_t duration_ns; /* 0: until the program ends or a signal comes */
    const char *output;
    const char *event_list;
    const char *source;
    unsigned buffer_kb;     /* for each of the kernel's rings; 0: the source chooses */
    unsigned classes;       /* enum event_class */
    unsigned named_classes; /* those that the user asked for by name */
    unsigned call_depth;    /* this and the next limit `-e calls`, unless 0 */
    uint64_t call_least_ns;
    struct option_list trace; /* patterns */
    struct option_list trace_kernel;
    struct option_list trace_found; /* the host's part of base/trace_plan.h, an item a line */
    bool traces_own;                /* all of the program's own functions */
    const char *cache;        /* as format/cache_shape.h reads it; or NULL for the target's own */
    unsigned check_memory_mb; /* 0: it follows the machine's */
    struct sampling_settings sampling;
    struct poll_settings poll;
    struct flight_settings flight;
};

/* What no option has changed. */
extern const struct record_settings record_defaults;

/* Adds options that store into `settings`. The second has those that hold the stream back until the
 * end, which are of no use to a command that shows it live. */
void record_options_add(struct option_tables *options, struct record_settings *settings);
void flight_options_add(struct option_tables *options, struct record_settings *settings);

/* Checks the settings, and works out the classes and the counter from their names. `command` may be
 * empty. False means a usage error. */
bool record_settings_finish(struct record_settings *settings, char **command, struct error *error);

#endif
