#include "cli/command.h"

#include <stdio.h>

#define COMMAND(name) extern const struct command command_##name;
#include "agent_command_table.h"
#undef COMMAND

/* A board's console may not know UTF-8, so only printable ASCII goes out as it is. */
void say(const char *text)
{
    fputs("stint-agent: ", stderr);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        fprintf(stderr, *at >= ' ' && *at <= '~' ? "%c" : "\\x%02x", *at);
    fputc('\n', stderr);
}

int main(int argc, char **argv)
{
#define COMMAND(name) &command_##name,
    static const struct command *commands[] = {
#include "agent_command_table.h"
        NULL,
    };
#undef COMMAND
    static char message_buffer[BUFSIZ];
    const struct toolset agent = {
        "stint-agent",
        "Records a board, for `stint` to read on a host. Options alone mean `record`.",
        commands,
        &command_record,
    };
    setvbuf(stderr, message_buffer, _IOLBF, sizeof message_buffer);
    return command_main(&agent, argc, argv);
}
