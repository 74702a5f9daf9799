/* What `locks` and `heap` share: --check, and the files of findings that have been accepted.
 *
 *     checking_open(&checking, &reading, classes)    before the pass
 *     checking_accepts(&checking, ...)               for each finding, which is dropped if it does
 *     checking_put_json(&checking, result)
 *     status = checking_close(&checking)
 */
#ifndef STINT_CLI_CHECKING_H
#define STINT_CLI_CHECKING_H

#include "analysis/suppressions.h"
#include "cli/reading.h"

struct checking {
    struct reading *reading;
    unsigned classes; /* of the events that findings come from */
    struct suppressions *accepted;
    GPtrArray *new_lines; /* one for each finding that is not accepted */
    uint64_t suppressed;
    /* The command sets this, to why it could not look for every finding, if so. */
    const char *doubt;
};

void checking_options_add(struct option_tables *options);

/* Returns 0, or the exit status after saying what is wrong and closing `reading`. */
int checking_open(struct checking *checking, struct reading *reading, unsigned classes);

bool checking_accepts(struct checking *checking, const char *kind, const uint32_t *stacks,
                      size_t count);

/* Whether all of the selection was observed, so that finding nothing means that there was nothing.
 */
bool checking_saw_all(const struct checking *checking);

/* Adds "suppressed", "saw_all", "fatal_signal" and "unseen". */
void checking_put_json(const struct checking *checking, json_t *result);

/* Writes the file that was asked for, and returns the exit status. */
int checking_close(struct checking *checking);

#endif
