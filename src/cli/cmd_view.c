#include "base/file.h"
#include "cli/reading.h"
#include "cli/status.h"
#include "view/page.h"

#include <string.h>
#include <unistd.h>

static const char *output;
static bool stay_closed;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"output", 'o', OPTION_TEXT, &output, "PAGE",
         "the page (default: the trace's name with .html); - is standard output"},
        {"no-open", 0, OPTION_FLAG, &stay_closed, NULL, "do not open it in a browser"},
        {0},
    };
    options_add(options, table);
    filter_options_add(options);
}

/* In the current folder, since the trace's may be read-only. */
static char *default_path(const char *trace_name)
{
    size_t length = strlen(trace_name);
    if (g_str_has_suffix(trace_name, ".stint"))
        length -= strlen(".stint");
    return strcmp(trace_name, "-") == 0 ? g_strdup("trace.html")
                                        : g_strdup_printf("%.*s.html", (int)length, trace_name);
}

static bool check_path(const struct reading *reading, const char *path, struct error *error)
{
    if (strcmp(path, "-") == 0)
        return !isatty(STDOUT_FILENO) || error_set(error, "-o - would write to the terminal");
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return true;
    if (!reading_check_output(reading, path, error))
        return false;
    return output || page_is_at(path) ||
           error_set(error, "%s is in the way and is not one of stint's pages; name one with -o",
                     path);
}

/* Only for a person at a desktop. As root, a browser would refuse or would run as root. */
static bool open_in_browser(const char *path)
{
    bool desktop = g_getenv("DISPLAY") || g_getenv("WAYLAND_DISPLAY");
    if (stay_closed || !desktop || !isatty(STDERR_FILENO) || g_getenv("SUDO_USER") ||
        !g_file_test(path, G_FILE_TEST_IS_REGULAR))
        return false;
    g_autofree char *whole_path = g_canonicalize_filename(path, NULL);
    char *command[] = {"xdg-open", whole_path, NULL};
    return g_spawn_async(NULL, command, NULL,
                         G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL |
                             G_SPAWN_STDERR_TO_DEV_NULL,
                         NULL, NULL, NULL, NULL);
}

static bool write_page(struct reading *reading, const char *name, const char *path,
                       struct error *error)
{
    struct staged_file file;
    if (!check_path(reading, path, error) || !page_fits(&reading->selection, error) ||
        !staged_file_open(&file, path, 0666, error))
        return false;
    reading->selection.progress = status_show_progress;
    page_write(&reading->pass, name, file.stream);
    return staged_file_commit(&file, error);
}

static int run(char **operands)
{
    struct reading reading;
    struct error error;
    int status = reading_open(&reading, operands[0], 0);
    if (status)
        return status;
    g_autofree char *name = g_path_get_basename(reading.path);
    g_autofree char *path = output ? g_strdup(output) : default_path(name);
    if (!write_page(&reading, name, path, &error))
        status = fail(&error);
    else if (strcmp(path, "-") != 0)
        sayf(open_in_browser(path) ? "wrote %s, and opened it" : "wrote %s: open it in a browser",
             path);
    return reading_close(&reading, status);
}

const struct command command_view = {
    .name = "view",
    .operands = "[FILE]",
    .summary = "Write a page with the timeline, the worst stalls and a flame graph.",
    .details = "The page is one HTML file that needs no server and no network. It holds the names "
               "of threads, functions and locks, but no memory of the program. At a desktop, it is "
               "opened too.",
    .examples = "stint view\n"
                "stint view encoder.stint --from 4s --to 5s -o stall.html",
    .rank = 55,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};
