/* Commands, their help, and their messages; shared by `stint` and `stint-agent`.
 * A file cmd_NAME.c defines `const struct command command_NAME`, and the build lists it. */
#ifndef STINT_CLI_COMMAND_H
#define STINT_CLI_COMMAND_H

#include "base/options.h"

enum {
    EXIT_USAGE = 2
};

struct command {
    const char *name;
    const char *operands; /* as in the usage line: "[FILE]" */
    const char *summary;  /* one line */
    const char *details;  /* paragraphs for --help, or NULL */
    const char *examples; /* a command on each line, or NULL */
    int rank;             /* its place in the list of commands */
    int least_operands, most_operands;
    bool runs_command; /* its operands are a command, so any number, and they end the options */
    void (*add_options)(struct option_tables *options); /* may be NULL */
    int (*run)(char **operands);                        /* returns the exit status */
};

struct toolset {
    const char *name;
    const char *summary;
    const struct command **commands; /* ended by NULL */
    const struct command *implied;   /* run when the first word is an option; may be NULL */
    const char *examples;            /* as in a command */
};

int command_main(const struct toolset *toolset, int argc, char **argv);

/* Prints one line on standard error after the program's name, with controls escaped. The host and
 * the agent each define it. */
void say(const char *text);
void sayf(const char *format, ...) PRINTF_LIKE(1);

/* Each prints the error, and returns the exit status for it. */
int fail(const struct error *error);
int fail_usage(const struct error *error);

#endif
