#include "cli/command.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HELP_WIDTH = 80,
    HELP_COLUMN = 26
};

/* How to get help for what was being run. */
static char help_command[64];

void sayf(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    say(text);
}

int fail(const struct error *error)
{
    say(error->text);
    return EXIT_FAILURE;
}

int fail_usage(const struct error *error)
{
    sayf("%s (see `%s --help`)", error->text, help_command);
    return EXIT_USAGE;
}

/* Continues a line that has reached `column`, and indents the later ones by `indent`. */
static void print_wrapped(const char *text, int column, int indent)
{
    while (*text) {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > HELP_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", column < indent ? indent - column : column > indent, "", length,
                         text);
        text += length;
        if (*text && *text++ == '\n') {
            putchar('\n');
            column = 0;
        }
    }
    putchar('\n');
}

static void print_option(const struct option_spec *spec)
{
    int column = spec->letter ? printf("  -%c, ", spec->letter) : printf("      ");
    column += printf("--%s%s%s", spec->name, spec->argument ? " " : "",
                     spec->argument ? spec->argument : "");
    if (column + 2 > HELP_COLUMN) {
        putchar('\n');
        column = 0;
    }
    print_wrapped(spec->help, column, HELP_COLUMN);
}

static void print_examples(const char *examples)
{
    if (examples)
        printf("\nExamples:\n");
    for (const char *line = examples; line && *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length;
    }
}

static void print_command_help(const struct command *command, const struct option_tables *options)
{
    printf("Usage: %s [OPTION]...%s%s\n", help_command, command->operands ? " " : "",
           command->operands ? command->operands : "");
    print_wrapped(command->summary, 0, 0);
    if (command->details) {
        putchar('\n');
        print_wrapped(command->details, 0, 0);
    }
    printf("\nOptions:\n");
    for (size_t i = 0; i < options->count; i++)
        if (options->specs[i].help)
            print_option(&options->specs[i]);
    print_examples(command->examples);
}

static int by_rank(const void *one, const void *other)
{
    return (*(const struct command *const *)one)->rank -
           (*(const struct command *const *)other)->rank;
}

static void print_toolset_help(const struct toolset *toolset)
{
    size_t count = 0;
    while (toolset->commands[count])
        count++;
    qsort(toolset->commands, count, sizeof(void *), by_rank);
    printf("Usage: %s COMMAND [OPTION]...\n", toolset->name);
    print_wrapped(toolset->summary, 0, 0);
    printf("\nCommands:\n");
    for (size_t i = 0; i < count; i++)
        print_wrapped(toolset->commands[i]->summary, printf("  %s", toolset->commands[i]->name),
                      12);
    print_examples(toolset->examples);
    printf("\n`%s COMMAND --help` shows a command's options and examples.\n", toolset->name);
}

static int run_command(const struct command *command, int argc, char **argv)
{
    static bool wants_help;
    static const struct option_spec help[] = {
        {"help", 'h', OPTION_FLAG, &wants_help, NULL, "show this help"},
        {0},
    };
    struct option_tables options = {.count = 0};
    struct error error;
    if (command->add_options)
        command->add_options(&options);
    options_add(&options, help);
    int first = options_parse(&options, argc, argv, command->runs_command, &error);
    if (first < 0)
        return fail_usage(&error);
    if (wants_help) {
        print_command_help(command, &options);
        return EXIT_SUCCESS;
    }
    if (argc - first < command->least_operands)
        error_set(&error, "%s needs %s", command->name, command->operands);
    else if (argc - first > command->most_operands && !command->runs_command)
        error_set(&error, "unexpected '%s'", argv[first + command->most_operands]);
    else
        return command->run(argv + first);
    return fail_usage(&error);
}

static int dispatch(const struct toolset *toolset, int argc, char **argv)
{
    const char *word = argc > 1 ? argv[1] : "";
    char help_option[] = "--help";
    struct error error;
    if (strcmp(word, "help") == 0 && argc > 2) {
        word = argv[1] = argv[2];
        argv[2] = help_option;
    }
    if (strcmp(word, "--version") == 0) {
        printf("%s %s\n", toolset->name, STINT_VERSION);
        return EXIT_SUCCESS;
    }
    if (!*word || strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 ||
        strcmp(word, "-h") == 0) {
        print_toolset_help(toolset);
        return *word ? EXIT_SUCCESS : EXIT_USAGE;
    }
    snprintf(help_command, sizeof help_command, "%s", toolset->name);
    for (const struct command *const *command = toolset->commands; *command; command++) {
        bool named = strcmp(word, (*command)->name) == 0;
        if (named || (*word == '-' && *command == toolset->implied)) {
            snprintf(help_command, sizeof help_command, "%s %s", toolset->name, (*command)->name);
            return run_command(*command, argc - named, argv + named);
        }
    }
    error_set(&error, "unknown %s '%s'", *word == '-' ? "option" : "command", word);
    return fail_usage(&error);
}

int command_main(const struct toolset *toolset, int argc, char **argv)
{
    int status = dispatch(toolset, argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        sayf("cannot write the result: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
