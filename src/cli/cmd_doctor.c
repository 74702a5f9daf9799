#include "cli/command.h"
#include "cli/remote.h"
#include "recorder/doctor.h"

#include <stdio.h>
#include <stdlib.h>

static void add_options(struct option_tables *options)
{
    options_add(options, remote_options);
}

static int run(char **operands)
{
    struct error error;
    struct buffer text = {0};
    struct remote_job job = {.arguments = (const char *[]){"doctor", NULL}};
    (void)operands;
    if (remote_chosen())
        return remote_run(&job, &error) ? job.status : fail(&error);
    bool usable = doctor_examine(&text);
    fwrite(text.bytes, 1, text.size, stdout);
    buffer_free(&text);
    return usable ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_doctor = {
    .name = "doctor",
    .operands = "",
    .summary = "Say what this machine or a board allows, and what would improve it.",
    .details = "It tries the sources as `record` would, records nothing, and names the one that "
               "will be used, how exact that is, and why a better one was not. For those who can "
               "rebuild the kernel it lists the CONFIG lines that would help.",
    .examples = "stint doctor\n"
                "stint doctor --ssh root@board\n"
                "stint doctor --serial /dev/ttyUSB0:115200",
    .rank = 15,
    .add_options = add_options,
    .run = run,
};
