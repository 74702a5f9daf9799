/* Findings that the user has accepted, so that they are not reported again. A file has one a line:
 *
 *     lock-order: transfer < main ; audit
 *
 * That is the kind, and then places, each a chain of callers from the inside out. A finding is
 * accepted if each of its stacks passes through one of the places. docs/locks.md has the rest. */
#ifndef STINT_ANALYSIS_SUPPRESSIONS_H
#define STINT_ANALYSIS_SUPPRESSIONS_H

#include "base/error.h"
#include "trace/catalog.h"

/* The kind that stands for a program which ran without the library. Its place is its name. */
#define SUPPRESSION_UNSEEN "unseen"

struct suppressions;

struct suppressions *suppressions_new(void);
void suppressions_free(struct suppressions *suppressions);

/* Adds those of a file. The error names the line that is wrong. */
bool suppressions_read(struct suppressions *suppressions, const char *path, struct error *error);

bool suppressions_accept(const struct suppressions *suppressions, const struct catalog *catalog,
                         const char *kind, const uint32_t *stacks, size_t count);
/* Only one stack of a race has its callers, and which one differs from run to run. So a rule with
 * one place accepts a race if either stack passes through it, or if it is the variable's name. */
bool suppressions_accept_race(const struct suppressions *suppressions,
                              const struct catalog *catalog, const uint32_t stacks[2],
                              const char *variable);
bool suppressions_accept_unseen(const struct suppressions *suppressions, const char *program);

/* Each returns the line that would accept it, for g_free(). */
char *suppression_for(const struct catalog *catalog, const char *kind, const uint32_t *stacks,
                      size_t count);
char *suppression_for_race(const struct catalog *catalog, const uint32_t stacks[2]);
char *suppression_for_unseen(const char *program);

#endif
