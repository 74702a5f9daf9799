#include "cli/checking.h"

#include "analysis/unseen.h"
#include "wording/checks_text.h"

#include <inttypes.h>

static bool checks;
static struct option_list accepted_paths;
static const char *written_path;

void checking_options_add(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"check", 0, OPTION_FLAG, &checks, NULL,
         "exit with 1 if there is a finding, or a part was not seen"},
        {"suppress", 0, OPTION_LIST, &accepted_paths, "FILE",
         "leave out the findings that this file accepts; may be repeated"},
        {"write-suppressions", 0, OPTION_TEXT, &written_path, "FILE",
         "add this trace's findings to such a file"},
        {0},
    };
    options_add(options, table);
}

static void free_checking(struct checking *checking)
{
    suppressions_free(checking->accepted);
    g_ptr_array_unref(checking->new_lines);
}

int checking_open(struct checking *checking, struct reading *reading, unsigned classes)
{
    struct error error;
    bool is_read = true;
    *checking = (struct checking){reading, classes, suppressions_new(),
                                  g_ptr_array_new_with_free_func(g_free)};
    for (size_t i = 0; is_read && i < accepted_paths.count; i++)
        is_read = suppressions_read(checking->accepted, accepted_paths.items[i], &error);
    /* So nothing is added twice, or to a file of another kind. */
    if (is_read && written_path && g_file_test(written_path, G_FILE_TEST_IS_REGULAR))
        is_read = suppressions_read(checking->accepted, written_path, &error);
    if (is_read)
        return 0;
    free_checking(checking);
    return reading_close(reading, fail(&error));
}

bool checking_accepts_race(struct checking *checking, const uint32_t stacks[2],
                           const char *variable)
{
    const struct catalog *catalog = checking->reading->selection.catalog;
    bool is_accepted = suppressions_accept_race(checking->accepted, catalog, stacks, variable);
    if (!is_accepted)
        g_ptr_array_add(checking->new_lines, suppression_for_race(catalog, stacks));
    checking->suppressed += is_accepted;
    return is_accepted;
}

void checking_take_checked(struct checking *checking, const struct checked *checked,
                           enum event_class class, json_t *notices)
{
    checked_add_notices(checked, class, notices);
    if (!checking->doubt)
        checking->doubt = checked_doubt(checked, class);
    if (!checked->has_rebuilt && checked->unrebuilt->len)
        checking->unrebuilt = checked->unrebuilt;
}

bool checking_accepts(struct checking *checking, const char *kind, const uint32_t *stacks,
                      size_t count)
{
    const struct catalog *catalog = checking->reading->selection.catalog;
    bool is_accepted = suppressions_accept(checking->accepted, catalog, kind, stacks, count);
    if (!is_accepted)
        g_ptr_array_add(checking->new_lines, suppression_for(catalog, kind, stacks, count));
    checking->suppressed += is_accepted;
    return is_accepted;
}

/* Why findings may have been missed, apart from whole programs; or NULL. */
static const char *doubt_of(const struct checking *checking)
{
    if (checking->reading->pass.lost_classes & checking->classes)
        return "events were lost";
    return checking->reading->trace->cut ? "the recording was not finished" : checking->doubt;
}

bool checking_saw_all(const struct checking *checking)
{
    g_autoptr(GArray) unseen = unseen_programs(&checking->reading->selection);
    return !unseen->len && !checking->unrebuilt && !doubt_of(checking);
}

void checking_put_json(const struct checking *checking, json_t *result)
{
    json_put_number(result, "suppressed", checking->suppressed);
    json_object_set_new(result, "saw_all", json_boolean(checking_saw_all(checking)));
    reading_put_fate(checking->reading, result);
    reading_put_unseen(checking->reading, result);
}

static bool write_lines(const GPtrArray *lines, struct error *error)
{
    g_autoptr(GHashTable) written = g_hash_table_new(g_str_hash, g_str_equal);
    g_autofree char *old = NULL;
    if (g_file_test(written_path, G_FILE_TEST_IS_REGULAR) &&
        g_file_get_contents(written_path, &old, NULL, NULL) && (uint8_t)*old >= 0xfe)
        return error_set(error, "cannot add to %s: it is in UTF-16", written_path);
    FILE *file = fopen(written_path, "a");
    if (!file)
        return error_set_errno(error, "cannot write %s", written_path);
    if (!old || !*old)
        fputs("# Findings that are accepted, for stint's --suppress\n", file);
    else if (lines->len && !g_str_has_suffix(old, "\n"))
        fputc('\n', file);
    for (guint i = 0; i < lines->len; i++)
        if (g_hash_table_add(written, lines->pdata[i]))
            fprintf(file, "%s\n", (const char *)lines->pdata[i]);
    bool has_failed = ferror(file);
    if (fclose(file) != 0 || has_failed)
        return error_set_errno(error, "cannot write %s", written_path);
    guint count = g_hash_table_size(written);
    sayf("added %u line%s to %s", count, count == 1 ? "" : "s", written_path);
    return true;
}

static void note_unseen(struct checking *checking, const char *program)
{
    if (!suppressions_accept_unseen(checking->accepted, program))
        g_ptr_array_add(checking->new_lines, suppression_for_unseen(program));
}

int checking_close(struct checking *checking)
{
    struct error error;
    g_autoptr(GArray) unseen = unseen_programs(&checking->reading->selection);
    const guint findings = checking->new_lines->len;
    const char *doubt = doubt_of(checking);
    for (guint i = 0; i < unseen->len; i++)
        note_unseen(checking, g_array_index(unseen, struct unseen_program, i).name);
    for (guint i = 0; checking->unrebuilt && i < checking->unrebuilt->len; i++)
        note_unseen(checking, checking->unrebuilt->pdata[i]);
    if (!doubt && checking->new_lines->len > findings)
        doubt = "not every program was seen";
    fflush(stdout);
    if (checking->suppressed)
        sayf("%" PRIu64 " accepted finding%s left out", checking->suppressed,
             checking->suppressed == 1 ? " is" : "s are");
    if (checks && doubt && !findings)
        sayf("check failed: a finding may have been missed, since %s", doubt);
    int status = checks && (findings || doubt) ? EXIT_FAILURE : EXIT_SUCCESS;
    if (checks)
        status = reading_check_fate(checking->reading, status);
    if (written_path && !write_lines(checking->new_lines, &error))
        status = fail(&error);
    free_checking(checking);
    return status;
}
