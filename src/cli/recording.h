/* The routes by which the host gets a raw stream: this machine, a board, firmware.
 *
 * A file route_NAME.c defines `const struct route route_NAME`, and the build lists it. `record` and
 * `top` take the route whose options were given, or else the local one. */
#ifndef STINT_CLI_RECORDING_H
#define STINT_CLI_RECORDING_H

#include "cli/command.h"
#include "recorder/settings.h"
#include "resolve/capture.h"

struct recording {
    const struct record_settings *settings;
    struct capture *capture;
    /* To be called a few times a second while recording; false asks for the end. */
    bool (*tick)(struct recording *recording);
    void *context;
    int status;    /* to exit with: the command's, or the kind of failure */
    bool finished; /* the stream ended as it should, though it may have no END of its own */
};

struct route {
    const struct option_spec *options;
    /* Whether its options were given; NULL for the local route. */
    bool (*chosen)(void);
    /* Adds to the resolver's options before the capture is made; may be NULL. */
    void (*prepare)(struct resolve_options *options);
    /* Records what the settings ask for into the capture, until that ends or SIGINT comes. */
    bool (*run)(struct recording *recording, struct error *error);
};

/* The options of the recorder, which store into `settings`; of every route; and for names. */
void recording_options_add(struct option_tables *options, struct record_settings *settings);

/* Finishes the settings, with `command` as theirs, and fills `options`. NULL is a usage error. */
const struct route *recording_choose(struct record_settings *settings, char **command,
                                     struct resolve_options *options, struct error *error);

#endif
