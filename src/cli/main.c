#include "analysis/pass.h"
#include "cli/command.h"
#include "cli/status.h"

#define COMMAND(name) extern const struct command command_##name;
#include "command_table.h"
#undef COMMAND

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
    };
    pass_progress = status_show_progress;
    return command_main(&stint, argc, argv);
}
