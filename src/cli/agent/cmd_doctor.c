#include "base/file.h"
#include "cli/command.h"
#include "recorder/doctor.h"

#include <stdlib.h>
#include <unistd.h>

static int run(char **operands)
{
    struct buffer text = {0};
    (void)operands;
    bool usable = doctor_examine(&text);
    bool written = file_write_all(STDOUT_FILENO, text.bytes, text.size);
    buffer_free(&text);
    return usable && written ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_doctor = {
    .name = "doctor",
    .operands = "",
    .summary = "Say what this board allows, and what would improve it.",
    .rank = 20,
    .run = run,
};
