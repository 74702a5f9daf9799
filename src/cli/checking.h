/* What `locks`, `heap` and `races` share: --check, and the files of findings that have been
 * accepted.
 *
 *     checking_open(&checking, &reading, classes)    before the pass
 *     checking_accepts(&checking, ...)               for each finding, which is dropped if it does
 *     checking_put_json(&checking, result)
 *     status = checking_close(&checking)
 */
#ifndef STINT_CLI_CHECKING_H
#define STINT_CLI_CHECKING_H

#include "analysis/checked.h"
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
    const GPtrArray *unrebuilt; /* names of programs that count as unseen; or NULL */
};

void checking_options_add(struct option_tables *options);

/* Returns 0, or the exit status after saying what is wrong and closing `reading`. */
int checking_open(struct checking *checking, struct reading *reading, unsigned classes);

bool checking_accepts(struct checking *checking, const char *kind, const uint32_t *stacks,
                      size_t count);

/* The same, for the two stacks of a race on `variable`, which may be "". */
bool checking_accepts_race(struct checking *checking, const uint32_t stacks[2],
                           const char *variable);

/* Takes in how far a checker saw, and appends that to `notices`. Programs that were not rebuilt
 * count as unseen only if none was, since a shell or make is seldom the point. */
void checking_take_checked(struct checking *checking, const struct checked *checked,
                           enum event_class class, json_t *notices);

/* Whether all of the selection was observed, so that finding nothing means that there was nothing.
 */
bool checking_saw_all(const struct checking *checking);

/* Adds "suppressed", "saw_all", "fatal_signal" and "unseen". */
void checking_put_json(const struct checking *checking, json_t *result);

/* Writes the file that was asked for, and returns the exit status. */
int checking_close(struct checking *checking);

#endif
