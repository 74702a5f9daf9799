/* What to record: the options that `stint record` and `stint-agent` share. */
#ifndef STINT_RECORDER_SETTINGS_H
#define STINT_RECORDER_SETTINGS_H

#include "base/options.h"

#include <stdint.h>

struct record_settings {
    char **command;      /* ended by NULL; or NULL */
    const char *process; /* a pid or a name; or NULL */
    bool all;
    uint64_t duration_ns; /* 0: until the program ends or a signal comes */
    const char *output;
    const char *event_list;
    const char *source;
    unsigned buffer_kb;     /* for each of the kernel's rings; 0: the source chooses */
    unsigned classes;       /* enum event_class */
    unsigned named_classes; /* those that the user asked for by name */
};

/* The options store here. */
extern struct record_settings record_settings;

/* Adds the shared options, and those of every source. */
void record_options_add(struct option_tables *options);

/* Completes `record_settings` once the options are parsed; the operands are the command. False
 * means a usage error. */
bool record_settings_finish(char **operands, struct error *error);

#endif
