#include "cli/command.h"
#include "link/relay.h"

static const char *folder;
static bool console, is_kept, prints_checksums;

static const struct option_spec options[] = {
    {"installed-in", 0, OPTION_TEXT, (void *)&folder, "FOLDER",
     "where the host put this agent; both are removed at the end"},
    {"console", 0, OPTION_FLAG, &console, NULL, "the line is slow or noisy"},
    {"kept", 0, OPTION_FLAG, &is_kept, NULL, "remove nothing"},
    {"checksums", 0, OPTION_FLAG, &prints_checksums, NULL,
     "only print those of the folder's files"},
    {0},
};

static void add_options(struct option_tables *tables)
{
    options_add(tables, options);
}

static int run(char **operands)
{
    struct error error = {"serve is started by `stint`, with --installed-in"};
    (void)operands;
    if (!folder)
        return fail_usage(&error);
    if (prints_checksums)
        relay_print_checksums(folder);
    else
        relay_serve(folder, console, is_kept);
    return 0;
}

const struct command command_serve = {
    .name = "serve",
    .operands = "",
    .summary = "Work for a host; stint starts this for --ssh, --via and --serial.",
    .rank = 90,
    .add_options = add_options,
    .run = run,
};
