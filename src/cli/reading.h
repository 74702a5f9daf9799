/* What the commands that read a trace share: their options, opening it, and saying what it lacks.
 */
#ifndef STINT_CLI_READING_H
#define STINT_CLI_READING_H

#include "analysis/pass.h"
#include "cli/command.h"
#include "resolve/resolver.h"
#include "text/table.h"

struct reading {
    const char *path;
    struct trace *trace;
    struct selection selection;
    struct pass pass; /* ready for visitors */
    enum output_format format;
};

/* --sysroot, --debug-dir and --kernel-symbols, and what they come to. */
void naming_options_add(struct option_tables *options);
struct resolve_options naming_options(void);
/* Those, and --thread, --process, --from, --to and --called-by. */
void filter_options_add(struct option_tables *options);
/* --format text|json|csv; `format_parse` fails on anything else. */
void format_option_add(struct option_tables *options);
bool format_parse(enum output_format *format, struct error *error);
/* All of them. */
void reading_options_add(struct option_tables *options);

/* Opens `path`, or trace.stint if it is NULL, and checks that the trace has one of the classes in
 * `needed`, if any. Returns 0, or the exit status after saying what is wrong. */
int reading_open(struct reading *reading, const char *path, unsigned needed);

/* For a command that prints during the pass: keeps a line of progress from getting in its way. */
void reading_will_list(struct reading *reading);

/* Says if the trace was cut, damaged or has gaps, and closes it. Returns `status`, or a failure if
 * the trace is damaged. */
int reading_close(struct reading *reading, int status);

/* Fails, saying how to record them, unless the trace has one of the classes in `needed`. */
bool reading_check_classes(const struct reading *reading, unsigned needed, struct error *error);

/* Whether `path` is the trace that is being read. */
bool reading_is_from(const struct reading *reading, const char *path);

/* If the recorded program died of a signal, these say so: in a line of text; as "fatal_signal",
 * which is otherwise null; and, for --check, by a failure in place of `status`. */
void reading_print_fate(const struct reading *reading);
void reading_put_fate(const struct reading *reading, json_t *result);
int reading_check_fate(const struct reading *reading, int status);

/* Adds "unseen": the selected programs that ran without the preload library, which reading_close()
 * also names. */
void reading_put_unseen(const struct reading *reading, json_t *result);

/* Says each text of a JSON array, after the result. */
void reading_say_notices(const json_t *notices);

/* Fails if `output` is a trace, this one or another. */
bool reading_check_output(const struct reading *reading, const char *output, struct error *error);

#endif
