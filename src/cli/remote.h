/* Running the agent on a board, for the commands that take --ssh, --via or --serial.
 *
 * The first job connects and installs the agent. The connection lasts until the program exits,
 * which removes the agent again, unless it is one that stays. */
#ifndef STINT_CLI_REMOTE_H
#define STINT_CLI_REMOTE_H

#include "base/options.h"

#include <stdint.h>

extern const struct option_spec remote_options[];

/* Whether one of the options names a board. */
bool remote_chosen(void);

struct remote_job {
    const char *const *arguments; /* of stint-agent, ended by NULL */
    bool runs_command;            /* of the user's, whose output may be any bytes */
    const char *library;          /* the preload library to put beside the agent first; or NULL */
    /* Takes what the agent writes with `-o -`; false stops the job. */
    bool (*take_trace)(void *context, const uint8_t *bytes, size_t size, struct error *error);
    /* Called a few times a second; false interrupts the agent, as Ctrl-C does. May be NULL. */
    bool (*tick)(void *context);
    void *context;
    int status; /* the agent's exit status, once it has run */
};

/* Runs the job to its end, copying its standard output and error to ours. Controls in them are
 * escaped, unless they are a command's and go to a file or a pipe. False if the link failed;
 * an agent that fails has said why itself, and leaves a non-zero `status`. */
bool remote_run(struct remote_job *job, struct error *error);

/* Copies the board's file to the host, as `fetch` in struct resolve_options; from any thread. */
char *remote_fetch(void *unused, const char *path);

#endif
