/* The programs in a trace that ran without the preload library. Nothing may be called clear of
 * them.
 */
#ifndef STINT_ANALYSIS_UNSEEN_H
#define STINT_ANALYSIS_UNSEEN_H

#include "analysis/selection.h"

/* Both belong to the catalog. */
struct unseen_program {
    const char *name, *reason;
};

/* Those that may be in the selection, by name: an array of struct unseen_program, to be freed. */
GArray *unseen_programs(const struct selection *selection);

#endif
