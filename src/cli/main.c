#include "cli/command.h"

#include <signal.h>

#define COMMAND(name) extern const struct command command_##name;
#include "command_table.h"
#undef COMMAND

static void carry_on(int number)
{
    (void)number;
}

int main(int argc, char **argv)
{
#define COMMAND(name) &command_##name,
    static const struct command *commands[] = {
#include "command_table.h"
        NULL,
    };
#undef COMMAND
    const struct toolset stint = {
        "stint",
        "Shows which thread ran when, where the time went, and why a deadline was missed.",
        commands,
        NULL,
        "stint record -- ./server\n"
        "stint why\n"
        "stint view",
    };
    /* A limit on the size of files then shows as a failed write, which is cleaned up after. Unlike
     * ignoring the signal, a handler is not passed on to a recorded command. */
    if (signal(SIGXFSZ, carry_on) == SIG_IGN)
        signal(SIGXFSZ, SIG_IGN); /* the command is to ignore it too */
    return command_main(&stint, argc, argv);
}
